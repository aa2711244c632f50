"""Adds to a trained model a concept, from a few examples or from its name, or a label from its marks."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from radgloss.cases.reader import read_image
from radgloss.cases.sources import find_images
from radgloss.errors import UsageError, require_extra
from radgloss.heads.probes import LEAST_TO_STATE, Background
from radgloss.heads.taught import TaughtHead
from radgloss.inference.branch import Branch
from radgloss.inference.model import Model
from radgloss.models.config import MODEL_FORMAT
from radgloss.models.folder import NOTES, new_model, seal
from radgloss.search.index import Index
from radgloss.search.labels import Label
from radgloss.storage.files import PathLike, workspace

_LEAST_EXAMPLES = 3
_SHRINKAGE = 1.0  # of the covariance, in units of its mean variance
_BACKGROUND_PASSED = 0.02  # the share of training images that a new concept is assumed to have, at most


def _discriminant(examples: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Fisher's direction, with the spread taken from the training images."""
    covariance = np.cov(background.T)
    covariance += _SHRINKAGE * (covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    return np.linalg.solve(covariance, examples.mean(0) - background.mean(0))


def _from_examples(examples: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, float]:
    """Fitted scores flatter the examples, so the threshold is set from each one's score when it is left out."""
    direction = _discriminant(examples, background)
    held_out = [
        examples[at] @ _discriminant(np.delete(examples, at, 0), background) for at in range(min(len(examples), 20))
    ]
    others = background @ direction
    halfway = (np.mean(held_out) + np.median(others)) / 2
    return direction, float(max(halfway, min(np.quantile(others, 1 - _BACKGROUND_PASSED), np.median(held_out))))


def _from_name(model: Model, branch: Branch, name: str, background: np.ndarray) -> tuple[np.ndarray, float]:
    spec, architecture = branch.config.encoder, f"{branch.config.encoder_folder}/architecture.json"
    is_siglip = model.folder.has(architecture) and b'"siglip' in model.folder.file(architecture).read_bytes()
    if not (spec.name.startswith("open_clip/") or is_siglip) or not spec.pooling.startswith("cls"):
        raise UsageError(
            f"{model.folder.path}: its encoder has no text side, so give at least {_LEAST_EXAMPLES} example images"
        )
    require_extra("train", "Teaching by name", "torch", "open_clip")
    from radgloss.engines.pytorch import load_heads
    from radgloss.networks.backbones import text_direction

    named, spread = text_direction(spec, name), load_heads(model.folder, branch.config.name).spread.numpy()
    direction = np.pad(named, (0, len(spread) - len(named))) * spread  # only the summary shares the texts' space
    return direction, float(np.quantile(background @ direction, 1 - _BACKGROUND_PASSED))


def teach(model: Model, cui: str, name: str, examples: Sequence[PathLike], out: Path, overwrite: bool = False) -> None:
    if not re.fullmatch(r"C\d+", cui := cui.strip().upper()):
        raise UsageError(f"{cui!r} is not a CUI (C followed by digits)")
    if cui in model.cuis:
        raise UsageError(f"the model already knows {cui}, as {model.name_of(cui)}")
    MODEL_FORMAT.check_destination(out, overwrite)
    branch = next(iter(model.branches.values()))
    background = np.load(model.folder.file(f"{branch.config.name}/background.npy"), allow_pickle=False).astype(float)
    if examples:
        squares = [branch.prepare(read_image(source).pixels) for source in find_images(examples).sources]
        if len(squares) < _LEAST_EXAMPLES:
            raise UsageError(f"give at least {_LEAST_EXAMPLES} example images, not {len(squares)}")
        embeddings = branch.read(list(branch.encode(squares)["features"][:, None])).embedding
        direction, threshold = _from_examples(embeddings, background)
    else:
        direction, threshold = _from_name(model, branch, name, background)
    slope = 2 / ((background @ direction).std() + 1e-9)
    head = TaughtHead(name=cui, labels=[cui], weights=(slope * direction).tolist(), bias=-slope * threshold)
    source = f"{len(embeddings)} examples" if examples else "its name"
    _write_with(model, head, {cui: name}, f"{cui} ({name}) was added afterwards, from {source}", out)


def _write_with(model: Model, head: TaughtHead, names: dict[str, str], about: str, out: Path) -> None:
    first, *others = model.config.branches
    branches = [
        first.model_copy(update={"heads": [*(each for each in first.heads if each.name != head.name), head]}),
        *others,
    ]
    with workspace(out), new_model(out) as folder:
        for file in (*model.config.checksums, *(note for note in NOTES if (model.folder.path / note).is_file())):
            (folder / file).parent.mkdir(exist_ok=True)
            (model.folder.path / file).copy(folder / file)
        seal(folder, model.config.model_copy(update={"branches": branches, "names": model.config.names | names}))
        with (folder / "README.md").open("a", encoding="utf-8") as card:
            card.write(f"\n{about}. Its score is not calibrated.\n")


def save_label(index: Index, label: Label, out: PathLike, overwrite: bool = False) -> None:
    """Writes a copy of an index's model that also gives a label, so that `describe` does.

    Args:
        index: The index that the label was taught on.
        label: From `radgloss.label`.
        out: The model folder to write.
        overwrite: Replaces a model that is already there.

    Raises:
        RadglossError: The label has too few marks, the index needs updating, or `out` is taken.
    """
    if not label.is_stated:
        raise UsageError(f"{label.name}: mark at least {LEAST_TO_STATE} cases yes and {LEAST_TO_STATE} no first")
    if not index.is_current:
        raise UsageError(f"{index.folder}: holds another model's vectors; run radgloss index --out {index.folder}")
    MODEL_FORMAT.check_destination(Path(out), overwrite)
    probe, model = label.probe, index.model
    if len(model.branches) > 1:  # a head reads one branch
        width = np.load(model.folder.file(f"{next(iter(model.branches))}/background.npy"), allow_pickle=False).shape[1]
        vectors = label.vectors[:, :width] / np.linalg.norm(label.vectors[:, :width], axis=1, keepdims=True)
        probe = Background(vectors).fit(vectors[label.marked[0]], label.marked[1])
    head = TaughtHead(
        name=f"label {label.name}",
        labels=[label.name],
        weights=probe.weights.tolist(),
        bias=probe.bias,
        is_attribute=True,
    )
    _write_with(
        model, head, {}, f'The label "{label.name}" was added afterwards, from {len(label.marks)} marks', Path(out)
    )
