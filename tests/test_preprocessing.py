import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support import assert_close, encoded, run, scene

from radgloss.cases.reader import read_image
from radgloss.preprocessing.enhancement import denoise, enhancement_stages
from radgloss.preprocessing.steps import apply_steps, is_featureless

DARK = scene() // 2


def without_border(pixels):
    return apply_steps(pixels, ["white-border"])[0]


@given(st.lists(st.integers(0, 60), min_size=4, max_size=4))
def test_any_white_border_is_removed_exactly(widths):
    assert np.array_equal(without_border(np.pad(DARK, [widths[:2], widths[2:]], constant_values=255)), DARK)


def test_a_border_survives_jpeg():
    pixels = read_image(encoded(np.pad(DARK, 21, constant_values=255), "JPEG", quality=85)).pixels
    assert np.abs(np.subtract(without_border(pixels).shape, DARK.shape)).max() <= 2


def test_white_content_is_not_cut():
    inverted_scan = cv2.circle(np.full((128, 128), 255, np.uint8), (64, 64), 40, 90, -1)
    for pixels in (inverted_scan, np.full((64, 64), 255, np.uint8)):
        assert np.array_equal(without_border(pixels), pixels)


def test_denoising_matches_scipy():
    noisy = np.random.default_rng(0).integers(0, 256, (40, 50), np.uint8)
    assert_close(denoise(noisy), ndimage.gaussian_filter(noisy.astype(float), 10, radius=4, mode="mirror").round())


def test_enhancement_matches_scipy():
    grey = (DARK + np.random.default_rng(0).integers(0, 20, DARK.shape)).astype(float)
    sobel = np.hypot(*(ndimage.sobel(grey, axis, mode="mirror") for axis in (0, 1))).clip(0, 255)
    product = -ndimage.laplace(grey, mode="mirror") * ndimage.uniform_filter(sobel, 3, mode="mirror") / 255
    stages = enhancement_stages(grey.astype(np.uint8))
    assert list(stages) == ["laplacian", "sobel", "mean", "product", "addition", "equalisation"]
    assert_close(stages["addition"], (grey + product).clip(0, 255).round())
    assert np.allclose(np.percentile(stages["equalisation"], [25, 50, 75]), [64, 128, 191], atol=4)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_and_noise_are_featureless(level):
    assert is_featureless(np.full((64, 64), level, np.uint8))
    assert is_featureless(np.random.default_rng(level).integers(0, 256, (64, 64, 3), np.uint8))
    assert not is_featureless(scene(level))


def test_the_command_writes_results_and_sheets_but_never_over_inputs(tmp_path):
    (tmp_path / "a.png").write_bytes(original := encoded(np.pad(DARK, 9, constant_values=255)))
    assert run("preprocess", tmp_path, "--out", tmp_path, "--overwrite").code == 2
    assert (tmp_path / "a.png").read_bytes() == original
    assert run("preprocess", tmp_path / "a.png", "--out", tmp_path / "out", "--sheets").code == 0
    assert_close(np.asarray(Image.open(tmp_path / "out/a.png")), enhancement_stages(denoise(DARK))["equalisation"], 0)
    assert Image.open(tmp_path / "out/sheets/a.png").width > 1000
    assert "--overwrite" in run("preprocess", tmp_path / "a.png", "--out", tmp_path / "out").err


def test_a_wide_margin_goes_despite_its_text_but_thin_anatomy_stays():
    body = scene() // 2 + 60
    framed = np.pad(body, 200)
    for place in ((4, 14), (4, len(framed) - 6), (framed.shape[1] - 90, 14)):
        cv2.putText(framed, "ID 004821", place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 255)
    assert np.array_equal(apply_steps(framed, ["black-margin"])[0], body)

    under_a_banner = framed.copy()
    under_a_banner[:60], under_a_banner[60:-30] = 90, 0
    assert len(apply_steps(under_a_banner, ["black-margin"])[0]) > len(framed) - 10

    vessels = cv2.circle(np.zeros((400, 400), np.uint8), (200, 200), 25, 200, -1)
    for end in ((10, 10), (390, 10), (10, 390), (390, 390)):
        cv2.line(vessels, (200, 200), end, 200, 4)
    assert min(apply_steps(vessels, ["black-margin"])[0].shape) > 370
