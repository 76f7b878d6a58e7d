import numpy as np
import pyarrow as pa
import pytest
from scipy.ndimage import gaussian_filter

from streamdrift.encoders.ngrams import Ngrams
from streamdrift.encoders.pixels import Pixels
from tests.support.encoders import encode, fitted, images, pvalue, texts

ODD = ["", " ", "a", "İSTANBUL", "日本語のテキスト", "🙂" * 9, "nul\0byte", "long " * 5000]


def test_ngrams_count_what_a_plain_loop_counts():
    lowered = [f" {text.lower()} " for text in ("Where is my CARD", "naïve café", "ab")]
    grams = [text[i : i + n] for text in lowered for n in (3, 5) for i in range(len(text) - n + 1)]
    counts = Ngrams.fit(pa.array(["Where is my CARD", "naïve café", "ab"])).counts
    assert (counts.sum(), np.count_nonzero(counts)) == (len(grams), len(set(grams)))


def test_any_text_is_encoded_without_regard_to_its_neighbours():
    encoder = fitted(texts(np.random.default_rng(0), 100))[1]["combined"]
    together = encode(encoder, {"text": [*ODD, None]})
    alone = np.vstack([encode(encoder, {"text": [text]}).scores for text in [*ODD, None]])
    np.testing.assert_array_equal(together.scores, alone)
    assert np.isfinite(alone).all(axis=1).tolist() == [True] * len(ODD) + [False]


def test_a_few_messages_in_another_language_show():
    rng = np.random.default_rng(0)
    encoder, current = fitted(texts(rng, 500))[1]["combined"], texts(rng, 500)
    current["text"][:20] = [f"ich habe meine Karte am {day}. verloren" for day in range(20)]
    assert pvalue(encode(encoder, texts(rng, 2000)), encode(encoder, current)) < 1e-6


def test_a_large_image_is_shrunk_by_averaging():
    image = np.random.default_rng(0).integers(0, 256, (1, 97, 96, 3), dtype=np.uint8)
    shrunk = Pixels(255.0)(image).reshape(32, 48, 3)
    np.testing.assert_allclose(shrunk[1, 2], image[0, 3:6, 4:6].mean(axis=(0, 1)) / 255, rtol=1e-6)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda pixels, rng: gaussian_filter(pixels, (0, 0.5, 0.5, 0)),
        lambda pixels, rng: pixels + rng.normal(0, 10, pixels.shape),
        lambda pixels, rng: pixels * 0.9,
    ],
    ids=["blur", "noise", "darker"],
)
def test_quality_sees_a_spoiled_image(spoil):
    rng = np.random.default_rng(0)
    encoder = fitted(images(rng, 300))[1]["quality"]
    spoiled = spoil(images(rng, 50)["image"].astype(np.float32), rng).astype(np.float32)
    reference = encode(encoder, images(rng, 500))
    assert pvalue(reference, encode(encoder, {"image": spoiled})) < 1e-6
    assert pvalue(reference, encode(encoder, images(rng, 50))) > 1e-3


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 3), (60, 2, 4)])
def test_images_of_any_shape_are_encoded(shape):
    columns = {"image": np.random.default_rng(0).random((20, *shape), np.float32)}
    encoders = fitted(columns)[1].values()
    assert [np.isfinite(encode(encoder, columns).values).all() for encoder in encoders] == [True, True]
