"""Heat maps for one concept, organ or attribute of one image, in the image's own geometry."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from radgloss.cases.reader import as_source, read_image
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.explain.drawing import overlay, placed
from radgloss.explain.shapley import shapley_values
from radgloss.heads.attribute import AttributeHead
from radgloss.heads.base import Head, Vote
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.taught import TaughtHead
from radgloss.inference.branch import Branch
from radgloss.inference.model import Model
from radgloss.models.options import Options
from radgloss.ontology.attributes import family_of, spelled, value_of
from radgloss.preprocessing.borders import Box
from radgloss.preprocessing.steps import apply_steps, is_featureless, to_square_rgb
from radgloss.schema import Description, Encoding
from radgloss.threads import batched, ordered_map

Method = Literal["cam", "gradcam", "shap"]
SHAP_SIDE = 6
_SHAP_ORDERS = 12


@dataclass(frozen=True)
class HeatMap:
    """Where a model looked. `drawn()` gives it over the image as an array, and `image()` as a Pillow image."""

    cui: str | None  # None for a value that has no concept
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
    """The image as one branch sees it. Its encoder runs once."""

    def __init__(self, branch: Branch, pixels: np.ndarray) -> None:
        self.branch, spec = branch, branch.config.encoder
        prepared, self.box = apply_steps(pixels, spec.steps)
        self.square = to_square_rgb(prepared, spec.size)
        self.outputs = branch.encoder_by_cell(pixels=self.square[None])


@dataclass(frozen=True)
class _Target:
    """A concept, or a value of an attribute."""

    label: str
    attribute: str | None = None

    def columns(self, head: Head) -> list[int]:
        if isinstance(head, AttributeHead) and head.attribute == self.attribute:
            return [at for at, own in enumerate(head.labels) if self.label in (own, family_of(head.attribute, own))]
        knows = not self.attribute and isinstance(head, ConceptHead | TaughtHead) and self.label in head.columns
        return [head.columns[self.label]] if knows else []

    def head_in(self, view: _View) -> Head | None:
        return next(filter(self.columns, view.branch.heads), None)

    def logit(self, view: _View, outputs: Any) -> Any:
        """In NumPy or in torch. Where one value is chosen, only its lead over the rest counts."""
        head = self.head_in(view)
        assert head
        logits, is_choice = head.logits(outputs), isinstance(head, AttributeHead) and not head.several
        return logits[:, self.columns(head)].mean(1) - logits.mean(1) * is_choice

    def scores(self, model: Model, views: list[_View], features: list[np.ndarray]) -> np.ndarray:
        readings = [view.branch.read(list(own[:, None])) for view, own in zip(views, features, strict=True)]
        votes: list[Vote[Any]] = [vote for reading in readings for vote in reading.votes if self.columns(vote.head)]
        if not isinstance(votes[0].head, ConceptHead):
            return votes[0].scores[:, self.columns(votes[0].head)].sum(1)
        members = ConceptHead.members([vote for reading in readings for vote in reading.votes_of(ConceptHead)])
        return members.combined(model.config.combination)[0][:, members.cuis.index(self.label)]


def _activation_map(view: _View, target: _Target) -> np.ndarray:
    """How far the logit falls when each cell is left out of the pooling."""
    without = view.outputs["without_cell"][0]
    features = np.vstack([view.outputs["features"], without.reshape(-1, without.shape[2])])
    logits = target.logit(view, view.branch.heads_graph(features=features))
    return (logits[0] - logits[1:]).reshape(without.shape[:2])


def _gradient_map(view: _View, target: _Target) -> np.ndarray:
    require_extra("train", "Grad-CAM", "torch", "timm")
    from radgloss.engines.pytorch import load_encoder, load_heads
    from radgloss.explain.gradcam import grad_cam

    folder, name = view.branch.folder, view.branch.config.name
    encoder, heads = load_encoder(folder, name), load_heads(folder, name)
    return grad_cam(encoder, lambda features: target.logit(view, heads(features))[0], view.square)


def _class_map(view: _View, target: _Target, method: Method, shape: tuple[int, ...]) -> np.ndarray:
    by_gradient = method == "gradcam" or view.branch.config.encoder.pooling == "cls"
    grid = (_gradient_map if by_gradient else _activation_map)(view, target)
    grid = grid - min(0, float(np.median(grid)))  # an absent concept still has places that suggest it most
    return placed(grid / (grid.max() or 1), view.box, shape, smooth=True).clip(0, 1)


def _shap_map(
    model: Model, views: list[_View], target: _Target, shape: tuple[int, ...]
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
        features = [view.branch.encode(own)["features"] for view, own in zip(views, squares, strict=True)]
        return target.scores(model, views, features)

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


def _find_value(model: Model, description: Description, wanted: str) -> _Target:
    name, _, value = (part.strip() for part in wanted.partition("="))
    heads = {head.attribute: head for head in model.interpreter.attribute_heads(Options())}
    if name not in heads:
        raise UsageError(f"the model has no attribute {name}; it has {', '.join(heads) or 'none'}")
    value = spelled(name, value) if value else next(iter(description.values_of(name)), "")
    if value not in heads[name].measures:
        cause = f"does not know {value} among its" if value else "states no"
        raise UsageError(f"the model {cause} {name}; name one of {', '.join(heads[name].measures)}")
    return _Target(value, name)


def heat_map(
    model: Model,
    image: Any,
    concept: str | None = None,
    method: Method = "cam",
    force: bool = False,
    *,
    organ: str | None = None,
    attribute: str | None = None,
) -> HeatMap:
    """Shows where a model looked for one thing: by default, the image's best concept.

    Args:
        model: From `radgloss.load`.
        image: In any form that `describe` takes.
        concept: A CUI, or a concept's name.
        method: "cam"; "gradcam", which needs PyTorch weights; or "shap".
        force: Goes ahead with an image outside the model's domain.
        organ: Such as "liver".
        attribute: Such as "flags=metal", or just "region" for the value that the model states.

    Returns:
        The map, at the image's size.

    Raises:
        RadglossError: The image cannot be read or is outside the domain, or the model does not know the thing.
    """
    if method not in ("cam", "gradcam", "shap"):
        raise UsageError(f"the method is cam, gradcam or shap, not {method!r}")
    if sum(map(bool, (concept, organ, attribute))) > 1:
        raise UsageError("a heat map is for one concept, organ or attribute")
    attribute = f"organs={organ}" if organ else attribute or (None if concept or model.cuis else "modality")
    options, picture = Options(None if attribute else "concepts", force=True), read_image(image, None)
    views = [_View(branch, picture.pixels) for branch in model.interpreter.branches_for(options)]
    features = {view.branch.fingerprint: view.outputs["features"] for view in views}
    description = Description("", encoding=Encoding(picture.header, is_featureless(picture.pixels), None, features))
    model.interpret([description], options)
    if not description.in_domain and not force:
        raise InputError(f"{as_source(image).label}: is outside the model's domain; pass --force to explain it anyway")
    if attribute:
        target = _find_value(model, description, attribute)
        cui, name = value_of(str(target.attribute), target.label).cui, target.label
        views = list(filter(target.head_in, views))[:1]
    else:
        best = description.concepts[0].cui if description.concepts else model.cuis[0]
        target = _Target(cui := _find_concept(model, concept) if concept else best)
        name, views = model.name_of(cui), views[: len(model.branches)]
    score = float(target.scores(model, views, [view.outputs["features"] for view in views])[0])
    if method == "shap":
        return HeatMap(cui, name, score, picture.pixels, *_shap_map(model, views, target, picture.pixels.shape))
    maps = [_class_map(view, target, method, picture.pixels.shape) for view in filter(target.head_in, views)]
    return HeatMap(cui, name, score, picture.pixels, np.mean(maps, 0))
