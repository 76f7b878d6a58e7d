import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from streamdrift.schema.fields import Field
from streamdrift.schema.images import decode, read_image
from streamdrift.settings.values import Limits
from tests.support.needs import module

Image = module("PIL.Image", "images")


def saved(image, **options):
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def test_large_files_are_decoded_on_several_threads_each_into_its_row(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    pixels = np.random.default_rng(0).integers(0, 256, (9, 80, 80, 3), np.uint8)
    files = [saved(Image.fromarray(each)) for each in pixels]
    files[2], files[5], pixels[[2, 5]] = None, files[5][:9000], 0
    column = read_image(Field("image", "image", shape=(80, 80, 3), precision="byte"), pa.array(files), Limits())
    np.testing.assert_array_equal(column.values, pixels)
    assert (np.flatnonzero(column.missing).tolist(), np.flatnonzero(column.invalid).tolist()) == ([2], [5])


def test_threads_that_decode_hide_pillows_warnings_and_leave_the_filters_as_they_were():
    # Pillow warns when it drops such a transparency.
    file = saved(Image.new("RGB", (40, 40)).quantize(), transparency=bytes([128, 64]))
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        before = list(warnings.filters)
        assert {each.shape for each in pool.map(decode, [file] * 100, [Limits()] * 100)} == {(40, 40, 3)}
        assert warnings.filters == before
