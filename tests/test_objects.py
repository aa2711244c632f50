import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import scene
from tiny_networks import tiny_detr
from torchvision.ops import roi_align

from radgloss.captions.objects import VinVL
from radgloss.engines.pytorch import TorchGraph
from radgloss.errors import InputError
from radgloss.networks.captioners.detector import Detector, region_means
from radgloss.networks.specs import ObjectSpec
from radgloss.schema import Picture

FIGURE = "figure", Picture(scene(height=100, width=200))


def packed(values):
    return base64.b64encode(np.asarray(values, "<f4").tobytes()).decode()


def released_row(id_, boxes):
    return f"{id_}\t{len(boxes)}\t{packed(boxes)}\n"


def test_both_forms_of_vinvl_give_the_same_objects(tmp_path):
    regions = np.random.default_rng(0).random((2, 2048), np.float32)
    fractions = np.array([[0.1, 0.2, 0.5, 0.6, 0.4, 0.4], [0, 0, 1, 1, 1, 1]])
    objects = [
        {"rect": rect, "feature": packed(region)}
        for rect, region in zip(([20, 20, 100, 60], [0, 0, 200, 100]), regions, strict=True)
    ]
    extracted = f"\ufeffimages/figure.png\t{json.dumps({'objects': objects})}\r\n\r\n"
    expected = np.vstack([np.column_stack([regions, fractions[:, :4], [1, 1]]), np.zeros(2053)])
    for text in (released_row("figure", np.hstack([regions, fractions])), extracted):
        (tmp_path / "features.tsv").write_text(text, encoding="utf-8")
        assert np.allclose(VinVL(ObjectSpec(most=3), [str(tmp_path / "features.tsv")]).prepare(*FIGURE), expected)


@pytest.mark.parametrize(
    "text",
    [
        "figure",
        "figure\t2\t!!",
        'figure\t{"objects": [1]}',
        released_row("figure", np.ones((1, 9))),
        "figure\nfigure.jpg",
    ],
)
def test_a_damaged_row_is_named(tmp_path, text):
    (tmp_path / "features.tsv").write_text(text)
    with pytest.raises(InputError, match=r"features\.tsv: .*figure"):
        VinVL(ObjectSpec(), [str(tmp_path / "features.tsv")]).prepare(*FIGURE)


def test_region_means_equal_roi_align_on_whole_cells():
    grid, corners = torch.randn(1, 5, 4, 8), torch.tensor([[1.0, 0, 4, 2], [0, 1, 8, 4]])
    ours = region_means(grid, (corners / torch.tensor([8, 4, 8, 4]))[None])[0]
    assert torch.allclose(ours, roi_align(grid, [corners], 1, aligned=True).flatten(1), atol=1e-4)


def test_threads_that_share_a_detector_get_their_own_objects(tmp_path):
    graph = TorchGraph(Detector(ObjectSpec(**tiny_detr(tmp_path))), torch.device("cpu"), ["objects"], False)
    batches = list(np.random.default_rng(0).integers(0, 256, (24, 1, 32, 32, 3), np.uint8))
    with ThreadPoolExecutor(8) as pool:
        for batch, found in zip(batches, pool.map(lambda batch: graph(pixels=batch), batches), strict=True):
            assert np.array_equal(found["objects"], graph(pixels=batch)["objects"])
