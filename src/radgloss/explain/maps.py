"""Heat maps for one concept of one image, in the image's own geometry."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from radgloss.errors import InputError, UsageError, require_extra
from radgloss.explain.drawing import overlay, placed
from radgloss.explain.shapley import shapley_values
from radgloss.images.borders import Box
from radgloss.images.preprocessing import apply_steps, to_square_rgb
from radgloss.images.reader import as_source, read_image
from radgloss.runtime.branch import Branch
from radgloss.runtime.model import Model
from radgloss.threads import batched, ordered_map

Method = Literal["cam", "gradcam", "shap"]
SHAP_SIDE = 6
_SHAP_ORDERS = 12


@dataclass(frozen=True)
class HeatMap:
    cui: str
    name: str
    score: float
    pixels: np.ndarray
    values: np.ndarray  # one for each pixel; positive speaks for the concept
    shap_values: np.ndarray | None = None  # one for each cell; they sum to score - base_score
    base_score: float | None = None  # with every cell masked

    def drawn(self) -> np.ndarray:
        return overlay(self.pixels, self.values)

    def image(self) -> Image.Image:
        return Image.fromarray(self.drawn())


class _View:
    """The image as one branch sees it."""

    def __init__(self, branch: Branch, pixels: np.ndarray) -> None:
        self.branch, spec = branch, branch.config.encoder
        prepared, self.box = apply_steps(pixels, spec.steps)
        self.square = to_square_rgb(prepared, spec.size)


def _logit(model: Model, branch: Branch, cui: str, outputs: Any, as_array: Any = np.array) -> Any:
    """From the heads' outputs, in NumPy or in torch."""
    if cui in branch.config.cuis:
        return outputs["concepts"][:, branch.config.cuis.index(cui)]
    return outputs["embedding"] @ as_array(next(each.weights for each in model.config.taught if each.cui == cui))


def _activation_map(model: Model, view: _View, cui: str) -> np.ndarray:
    """How far the logit falls when each cell is left out of the pooling."""
    outputs = view.branch.encoder_by_cell(pixels=view.square[None])
    without = outputs["without_cell"][0]
    features = np.vstack([outputs["features"], without.reshape(-1, without.shape[2])])
    logits = _logit(model, view.branch, cui, view.branch.heads(features=features))
    return (logits[0] - logits[1:]).reshape(without.shape[:2])


def _gradient_map(model: Model, view: _View, cui: str) -> np.ndarray:
    require_extra("train", "Grad-CAM", "torch", "timm")
    import torch

    from radgloss.explain.gradcam import grad_cam
    from radgloss.runtime.torch_engine import load_encoder, load_heads

    name = view.branch.config.name
    encoder, heads = load_encoder(model.folder, name), load_heads(model.folder, name)
    return grad_cam(
        encoder, lambda features: _logit(model, view.branch, cui, heads(features), torch.tensor)[0], view.square
    )


def _class_map(model: Model, views: list[_View], cui: str, method: Method, shape: tuple[int, ...]) -> np.ndarray:
    """The mean over the branches that know the concept."""
    taught_on = {each.branch for each in model.config.taught if each.cui == cui}
    maps = []
    for view in views:
        config = view.branch.config
        if cui in config.cuis or config.name in taught_on:
            by_gradient = method == "gradcam" or config.encoder.pooling == "cls"
            grid = (_gradient_map if by_gradient else _activation_map)(model, view, cui)
            grid = grid - min(0, float(np.median(grid)))  # an absent concept still has places that suggest it most
            maps.append(placed(grid / (grid.max() or 1), view.box, shape, smooth=True).clip(0, 1))
    return np.mean(maps, 0)


def _scores(model: Model, views: list[_View], squares: list[list[np.ndarray]]) -> np.ndarray:
    readings = {view.branch.config.name: view.branch.read(own) for view, own in zip(views, squares, strict=True)}
    return model.concept_scores(readings)[0]


def _shap_map(
    model: Model, views: list[_View], cui: str, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, float]:
    """A masked cell takes the image's mean colour."""
    corners = np.array([view.box for view in views])
    box = Box(*corners[:, :2].min(0).tolist(), *corners[:, 2:].max(0).tolist())
    cells = placed(np.arange(SHAP_SIDE**2).reshape(SHAP_SIDE, -1), box, shape, smooth=False)
    cell_of = [
        cv2.resize(view.box.crop(cells), view.square.shape[:2], interpolation=cv2.INTER_NEAREST_EXACT).astype(int)
        for view in views
    ]
    fills = [view.square.mean((0, 1)).astype(np.uint8) for view in views]

    def score(coalitions: list[np.ndarray]) -> np.ndarray:
        squares = [
            [np.where(shown[own][..., None], view.square, fill) for shown in coalitions]
            for view, own, fill in zip(views, cell_of, fills, strict=True)
        ]
        return _scores(model, views, squares)[:, model.cuis.index(cui)]

    values, base = shapley_values(
        lambda rows: np.concatenate(list(ordered_map(score, batched(rows, 8)))), SHAP_SIDE**2, _SHAP_ORDERS
    )
    values = values.reshape(SHAP_SIDE, -1)
    return placed(values, box, shape, smooth=False), values, base


def _find_concept(model: Model, concept: str) -> str:
    wanted = concept.strip().lower()
    if found := [cui for cui in model.cuis if wanted in (cui.lower(), model.name_of(cui).lower())]:
        return found[0]
    near = [f"{cui} {model.name_of(cui)}" for cui in model.cuis if wanted in model.name_of(cui).lower()][:5]
    raise UsageError(
        f"the model does not know the concept {concept}" + (f"; it knows {', '.join(near)}" if near else "")
    )


def heat_map(
    model: Model, image: Any, concept: str | None = None, method: Method = "cam", force: bool = False
) -> HeatMap:
    """`concept` is a CUI or a name. Without one, it is the image's best concept."""
    if method not in ("cam", "gradcam", "shap"):
        raise UsageError(f"the method is cam, gradcam or shap, not {method!r}")
    cui, picture = _find_concept(model, concept) if concept else None, read_image(image, None)
    description = next(model.describe([picture], only="concepts", force=True))
    if not description.in_domain and not force:
        raise InputError(f"{as_source(image).label}: is outside the model's domain; pass --force to explain it anyway")
    views = [_View(branch, picture.pixels) for branch in model.branches.values()]
    scores = _scores(model, views, [[view.square] for view in views])[0]
    cui = cui or (description.concepts[0].cui if description.concepts else model.cuis[int(scores.argmax())])
    named = cui, model.name_of(cui), float(scores[model.cuis.index(cui)]), picture.pixels
    if method == "shap":
        return HeatMap(*named, *_shap_map(model, views, cui, picture.pixels.shape))
    return HeatMap(*named, _class_map(model, views, cui, method, picture.pixels.shape))
