import numpy as np

import streamdrift


def test_the_classifier_sees_past_the_blank_first_rows_of_padded_images():
    rng = np.random.default_rng(0)
    large, small = (
        {
            "image": np.pad(
                rng.integers(256, size=(200, side, side), dtype=np.uint8), [(0, 0), *[[14 - side // 2] * 2] * 2]
            )
        }
        for side in (20, 16)
    )
    signals = streamdrift.compare(large, small, encoder="none", test="classifier").signals
    found = next(signal for signal in signals if signal.encoder == "classifier")
    assert found.pvalue < 1e-9
    assert found.effect > 0.95
