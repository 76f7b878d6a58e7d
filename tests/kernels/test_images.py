import numpy as np
import pyarrow as pa
import pytest

from streamdrift.encoders.edges import Edges
from streamdrift.encoders.ngrams import Ngrams
from streamdrift.encoders.pixels import Pixels, Quality, sums_pairwise
from streamdrift.schema import fingerprints

SHAPES = [(1, 1, 1), (1, 9, 3), (7, 1, 2), (5, 2, 4), (28, 28, 1), (32, 32, 3), (48, 31, 3)]


def pictures(shape, kind):
    """Noise, a blank, a white and a smooth one, of every second row of an array."""
    images = np.random.default_rng(0).integers(0, 256, (12, *shape), np.uint8)[::2]
    images[1], images[2], images[3] = 77, 255, np.indices(shape).sum(axis=0) % 256
    return images if kind == "bytes" else (images / np.float32(50) - 2)


@pytest.mark.parametrize("kind", ["bytes", "floats"])
@pytest.mark.parametrize("shape", [*SHAPES, (131, 97, 3)])
def test_quality_is_numpys_to_the_last_bit(both, shape, kind):
    if not sums_pairwise(shape):
        pytest.skip("this NumPy adds in another order, and so does the work itself")
    images = pictures(shape, kind)
    np.testing.assert_array_equal(*both("measure_quality", lambda: Quality(255.0)(images)), strict=True)


@pytest.mark.parametrize("kind", ["bytes", "floats"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 1, 2), (32, 32, 3), (131, 97, 3)])
def test_fingerprints_are_the_same(both, shape, kind):
    rows = pictures(shape, kind).reshape(6, -1)
    weights = np.random.default_rng(1).integers(0, 2**64, rows.shape[1], np.uint64)
    np.testing.assert_array_equal(*both(f"hash_{kind}", lambda: fingerprints.of_arrays(rows, weights)), strict=True)


@pytest.mark.parametrize("shape", [(49, 1, 1), (3, 101, 4), (131, 97, 3)])
def test_large_images_shrink_to_the_same_pixels(both, shape):
    images = pictures(shape, "bytes")
    np.testing.assert_array_equal(*both("add_blocks", lambda: Pixels(255.0)(images)), strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_edges_differ_only_in_double_precision(both, shape):
    images = pictures(shape, "floats")
    expected, found = both("pool_edges", lambda: Edges(shape, 0.3).pooled(images))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_image_that_overflows_gets_no_finite_output_and_spoils_no_other(both):
    images = pictures((9, 9, 3), "floats")
    images[0, ::2], images[0, 1::2] = 3e38, -3e38
    for kernel, step in (("pool_edges", Edges((9, 9, 3), 0.3)), ("measure_quality", Quality(1.0))):
        for outputs in both(kernel, lambda step=step: step(images)):
            assert np.isfinite(outputs).all(axis=1).tolist() == [False, *[True] * 5]


def test_ngrams_add_up_to_the_same_sums(both):
    texts = pa.array(["skipped", "", None, "a", "abc", "İstanbul 東京 🙂", "the cat sat on the mat " * 80, "\0\0\0"])
    step = Ngrams.fit(texts[4:])
    for expected, found in zip(*both("add_ngrams", lambda: step.sums(texts[1:])), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
