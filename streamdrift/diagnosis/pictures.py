"""Small pictures of image records. Pillow is optional, so the few lines of PNG are written here."""

import base64
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

PREFIX = "data:image/png;base64,"
_SIDE = 48


def thumbnail(image: NDArray[Any]) -> str:
    """A (height, width, channels) image as a data URI of at most 48 pixels a side."""
    pixels = np.nan_to_num(image[:, :, : 3 if image.shape[2] >= 3 else 1].astype(np.float64), posinf=0, neginf=0)
    if image.dtype != np.uint8:
        low, high = min(0.0, pixels.min()), max(1.0, pixels.max())
        pixels = (pixels - low) / (high - low) * 255
    step = -(-max(pixels.shape[:2]) // _SIDE)
    for axis in (0, 1):
        starts = np.arange(0, pixels.shape[axis], step)
        sizes = np.diff(starts, append=pixels.shape[axis])
        pixels = np.add.reduceat(pixels, starts, axis) / np.expand_dims(sizes, (1 - axis, 2))
    height, width, channels = pixels.shape
    lines = np.pad(pixels.round().astype(np.uint8).reshape(height, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND")
    png = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return PREFIX + base64.b64encode(b"\x89PNG\r\n\x1a\n" + png).decode()
