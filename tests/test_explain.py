import cv2
import numpy as np
import pytest
from PIL import Image
from support import MRI, REAL_MR, SPOT, phantom, run

import radgloss
from radgloss.cases.reader import read_image
from radgloss.explain.shapley import shapley_values
from radgloss.heads.concepts import ConceptHead


def test_shapley_values_of_a_known_game():
    values, base = shapley_values(lambda shown: 5 + 2 * shown[:, 0] + 6 * shown[:, 1] * shown[:, 2], 4, 2)
    assert (values.tolist(), base) == ([2, 3, 3, 0], 5)


def test_shap_values_add_up(trained):
    result = radgloss.heat_map(trained, phantom(201)[0], MRI, "shap", force=True)
    assert result.base_score + result.shap_values.sum() == pytest.approx(result.score, abs=1e-3)
    assert abs(result.score - result.base_score) > 0.1


@pytest.mark.parametrize("method", ["cam", "gradcam", "shap"])
def test_the_map_lies_on_the_evidence_in_the_image_s_own_geometry(trained, method):
    wide = cv2.resize(phantom(202)[0], (192, 64), interpolation=cv2.INTER_NEAREST)
    values = radgloss.heat_map(
        trained, np.pad(wide, [(70, 0), (90, 10)], constant_values=255), SPOT, method, force=True
    ).values
    row, column = np.unravel_index(values.argmax(), values.shape)
    assert values.shape == (134, 292)
    assert 70 <= row < 70 + 24 and 90 <= column < 90 + 72
    assert not values[:70].any()


def test_the_command(tmp_path):
    out = tmp_path / "map.png"
    assert MRI in run("explain", REAL_MR, "--out", out).out
    assert Image.open(out).size == read_image(REAL_MR).pixels.shape[::-1]
    assert run("explain", REAL_MR, "--concept", "C999", "--out", tmp_path / "other.png").code == 2
    assert run("explain", out, "--out", out).code == 2


def test_on_real_figures_hot_regions_matter_and_maps_differ(starter, data):
    branch, random, falls, likeness = starter.branches["main"], np.random.default_rng(0), [], []
    for file in sorted((data / "roco-mini/test").iterdir())[:30]:
        square = branch.prepare(read_image(file).pixels)
        concepts = next(starter.describe(square, force=True)).concepts
        maps = [radgloss.heat_map(starter, square, concept.cui, force=True).values for concept in concepts]
        likeness += [np.corrcoef(maps[0].ravel(), other.ravel())[0, 1] for other in maps[1:]]
        cells = cv2.resize(maps[-1], (9, 9), interpolation=cv2.INTER_AREA).ravel()
        hottest = cells >= np.quantile(cells, 0.75)
        masks = [np.zeros(81, bool), hottest, np.rot90(hottest.reshape(9, 9), random.integers(1, 4))]
        hidden = [
            np.where(np.kron(mask.reshape(9, 9), np.ones((14, 14)))[..., None], np.uint8(square.mean()), square)
            for mask in masks
        ]
        [vote] = branch.read(list(branch.encode(hidden)["features"][:, None])).votes_of(ConceptHead)
        whole, *masked = vote.scores[:, starter.cuis.index(concepts[-1].cui)]
        falls.append(whole - np.array(masked))
    hot, elsewhere = np.mean(falls, 0)
    assert hot > 1.5 * elsewhere > 0
    assert np.mean(likeness) < 0.8
