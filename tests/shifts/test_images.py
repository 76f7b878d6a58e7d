import numpy as np
import pytest
from scipy import ndimage

from streamdrift.core.errors import SettingsError
from streamdrift.shifts import PAPER_SHIFTS, Warp, add_noise, fgsm, paper_shift, rotate, warp


def pictures(rows=200, shape=(9, 12, 3)):
    return np.random.default_rng(0).random((rows, *shape), np.float32), np.arange(rows) % 10


@pytest.mark.parametrize("degrees", [0, 17, 90, -130])
def test_rotation_agrees_with_scipy(degrees):
    images, _ = pictures(3)
    expected = ndimage.rotate(images, degrees, axes=(1, 2), reshape=False, order=1, mode="nearest")
    assert rotate(images, degrees) == pytest.approx(expected, abs=1e-5)


def test_a_warp_flips_half_of_the_images_and_only_as_allowed():
    images, _ = pictures(400)
    warped = warp(images, Warp(flip_across=True), np.random.default_rng(1))
    same, flipped = (np.abs(warped - other).max(axis=(1, 2, 3)) < 1e-5 for other in (images, images[:, :, ::-1]))
    assert (same ^ flipped).all()
    assert flipped.sum() == pytest.approx(200, abs=4 * 10)


def test_translation_fills_its_limits():
    images = np.zeros((500, 21, 41, 1), np.float32)
    images[:, 10, 20] = 1
    moved = warp(images, Warp(translation=0.2), np.random.default_rng(2))
    steps = np.array([ndimage.center_of_mass(image[..., 0]) for image in moved]) - (10, 20)
    assert np.abs(steps).max(axis=0) == pytest.approx([0.2 * 21, 0.2 * 41], rel=0.03)


def test_noise_has_its_deviation_and_is_clipped():
    grey, rng = np.full((100, 8, 8, 1), 0.5, np.float32), np.random.default_rng(3)
    assert add_noise(grey, 10, rng).std() == pytest.approx(10 / 255, rel=0.05)
    assert np.ptp(add_noise(grey, 100, rng)) == 1


@pytest.mark.parametrize("name", PAPER_SHIFTS)
def test_each_shift_of_the_paper_affects_its_share_and_leaves_its_input(name):
    images, labels = pictures()
    before = images.copy()
    shifted, kept = paper_shift(name, images, labels, 0.3, np.random.default_rng(4), lambda x, y: 1 - x)
    assert (images == before).all()
    changed = np.sum(~np.isin(shifted.sum(axis=(1, 2, 3), dtype=float), images.sum(axis=(1, 2, 3), dtype=float)))
    rows, zeros = {"ko": (194, 14), "m_img+ko": (194, 14), "oz+m_img": (20, 20)}.get(name, (200, 20))
    assert (len(shifted), len(kept), np.sum(kept == 0)) == (rows, rows, zeros)
    assert changed in {"ko": [0], "m_img+ko": range(94, 101), "oz+m_img": [6]}.get(name, [60])


@pytest.mark.parametrize(("name", "share", "message"), [("x", 1, "s_gn"), ("ko", 2, "0 to 1"), ("adv", 1, "attack")])
def test_a_wrong_request_is_refused(name, share, message):
    with pytest.raises(SettingsError, match=message):
        paper_shift(name, *pictures(), share, np.random.default_rng(0))


@pytest.mark.torch
def test_fgsm_takes_the_smallest_step_that_crosses_a_linear_boundary():
    import torch

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2)).eval()
    # Class 1 is a mean brightness above one half.
    model[1].weight.data, model[1].bias.data = torch.tensor([[0.0] * 4, [0.25] * 4]), torch.tensor([0.5, 0.0])
    images = np.array([0.535, 0.475, 0.9, 0.4], np.float32)[:, None, None, None] * np.ones((2, 2, 1), np.float32)
    attacked = fgsm(model, images, np.array([1, 0, 1, 1]), most=0.1, steps=10)
    assert attacked.mean(axis=(1, 2, 3)) == pytest.approx([0.495, 0.505, 0.9, 0.4], abs=1e-6)
