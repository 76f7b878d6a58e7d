"""The image sets, and the splits of the paper's protocol."""

import functools
import gzip
from pathlib import Path

import numpy as np

# Of the first three, the source and the target get 10,000 other rows each.
TRAIN_ROWS = {"mnist": 50_000, "cifar10": 10_000, "fashion": 50_000, "coil100": 1800}
SPLIT_ROWS = 10_000

_FILES = {"mnist": "mnist.npz", "cifar10": "cifar10_30k.npz", "usps": "usps.npz", "coil100": "coil100_32.npz"}
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


@functools.cache
def load(folder, name):
    """Bytes `x` of (rows, height, width, channels), labels `y`, and `split`: 0 for the original training set."""
    if name == "fashion":
        arrays = _fashion(Path(folder) / "images" / "fashion-mnist")
    elif (path := Path(folder) / "images" / _FILES[name]).exists():
        arrays = dict(np.load(path))
    else:
        raise SystemExit(f"{path} does not exist. docs/benchmarks/README.md says what the data folder must hold.")
    arrays["x"] = arrays["x"].reshape(*arrays["x"].shape[:3], -1)
    if name == "coil100":
        arrays["split"] = arrays["angle"] >= 180
    arrays.setdefault("split", np.arange(len(arrays["x"])) >= len(arrays["x"]) - SPLIT_ROWS)
    return arrays


def labelled(arrays, rows):
    """These rows as images from 0 to 1, and their labels."""
    return arrays["x"][rows] / np.float32(255), arrays["y"][rows].astype(np.int64)


def train_rows(arrays, name):
    """The same in every run, and all from the original training set, so that no tested image is ever trained on."""
    return np.random.default_rng(0).permutation(np.flatnonzero(arrays["split"] == 0))[: TRAIN_ROWS[name]]


def other_rows(arrays, name):
    return np.setdiff1d(np.arange(len(arrays["x"])), train_rows(arrays, name))


def random_split(arrays, name, run):
    return np.random.default_rng([1, run]).permutation(other_rows(arrays, name)).reshape(2, -1)


def original_split(arrays, name):
    """The source from the original training set, and the original test set as the target."""
    rest = other_rows(arrays, name)
    return rest[arrays["split"][rest] == 0], rest[arrays["split"][rest] != 0]


def _fashion(folder):
    folder = folder if folder.exists() else _DEBIAN_FASHION
    if not folder.exists():
        raise SystemExit("Fashion-MNIST is not installed. Run: apt-get install dataset-fashion-mnist")

    def both(kind, header):
        files = (folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.concatenate(
            [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, -1, header) for file in files]
        )

    return {"x": both("images-idx3", 16).reshape(-1, 28, 28), "y": both("labels-idx1", 8)}
