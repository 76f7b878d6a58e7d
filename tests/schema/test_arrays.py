"""Vectors and images."""

import base64
import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from streamdrift.core.ports import Batch
from streamdrift.settings.values import FitSettings, Limits
from streamdrift.tables import tensor_array
from tests.support.reading import batch_of
from tests.support.schemas import infer_schema

PIXELS = np.random.default_rng(3).integers(0, 256, (5, 6, 8, 3), np.uint8)


def encoded(pixels, kind="PNG"):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, kind)
    return out.getvalue()


IMAGES = {
    "tensor": tensor_array(PIXELS),
    "channels first": tensor_array(PIXELS.transpose(0, 3, 1, 2)),
    "nested lists": PIXELS.tolist(),
    "text": [str(image.tolist()) for image in PIXELS],
    "png": [encoded(image) for image in PIXELS],
    "base64": [base64.b64encode(encoded(image)).decode() for image in PIXELS],
    "data url": ["data:image/png;base64," + base64.b64encode(encoded(image)).decode() for image in PIXELS],
}


@pytest.mark.parametrize("reference", IMAGES)
def test_an_image_is_the_same_in_every_form(reference):
    schema = infer_schema(pa.table({"x": IMAGES[reference]}))
    for form in IMAGES.values():
        frame = schema.apply(Batch.of(pa.table({"x": form}).slice(1))).frame
        assert frame.columns["x"].values.dtype == np.uint8
        assert np.array_equal(frame.columns["x"].values, PIXELS[1:])
        assert np.array_equal(schema.from_table(schema.to_table(frame)).columns["x"].values, PIXELS[1:])


def test_files_are_scaled_and_a_damaged_or_huge_one_is_invalid():
    schema = infer_schema(pa.table({"x": IMAGES["png"]}), limits=Limits(image_pixels=1000))
    grey, huge = encoded(np.full((20, 30), 77, np.uint8), "BMP"), encoded(np.zeros((40, 40), np.uint8))
    frame, _, notices = schema.apply(batch_of(x=[grey, IMAGES["png"][0][:80], huge, None]))
    assert (frame.columns["x"].values[0] == 77).all()
    assert frame.columns["x"].invalid.tolist() == [False, True, True, False]
    assert frame.columns["x"].missing.tolist() == [False, False, False, True]
    assert "(6, 8, 3)" in notices[0].message


def test_photos_of_many_sizes_get_one_shape_that_can_be_declared():
    table = pa.table({"x": [encoded(np.zeros((20 + n, 30, 3), np.uint8), "JPEG") for n in range(4)]})
    assert infer_schema(table).fields[0].shape == (64, 64, 3)
    assert infer_schema(table, FitSettings(type={"x": "image:24x32"})).fields[0].shape == (24, 32, 3)


def test_flat_pixels_are_an_image_when_declared():
    batch = batch_of(x=tensor_array(PIXELS.reshape(5, -1)))
    schema = infer_schema(batch.table, FitSettings(type={"x": "image:6x8"}))
    assert np.array_equal(schema.apply(batch).frame.columns["x"].values, PIXELS)


@pytest.mark.parametrize("wrong", [PIXELS[:, :4], PIXELS.transpose(0, 2, 1, 3)])
def test_an_array_of_another_shape_is_invalid_and_both_shapes_are_named(wrong):
    frame, _, notices = infer_schema(pa.table({"x": IMAGES["tensor"]})).apply(batch_of(x=tensor_array(wrong)))
    assert frame.columns["x"].invalid.all()
    assert f"(6, 8, 3) but of shape {wrong.shape[1:]}" in notices[0].message


@pytest.mark.parametrize(
    "values",
    [
        [[0.5, 2], None, [1], [1, None], [np.nan, 1], [3, 4]],
        ["[0.5, 2]", "NA", "[1]", "oops", "[nan 1.]", "{3,4}"],
    ],
)
def test_a_bad_vector_costs_only_its_own_row(values):
    found = infer_schema(pa.table({"x": [[1.5, 2.5]]})).apply(batch_of(x=values)).frame.columns["x"]
    assert found.values.tolist() == [[0.5, 2], *[[0, 0]] * 4, [3, 4]]
    assert np.flatnonzero(found.missing).tolist() == [1]
    assert np.flatnonzero(found.invalid).tolist() == [2, 3, 4]
