"""`radgloss train`: a corpus and a preset in, a model folder out."""

import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

from radgloss.datasets.examples import Corpus, Example
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.inference.model import Model, load
from radgloss.models.config import MODEL_FORMAT
from radgloss.models.folder import CHECKPOINTS, open_folder
from radgloss.progress import log
from radgloss.storage.files import PathLike, as_paths, workspace, workspace_of
from radgloss.training.presets import Preset, merged, only_adds_epochs, resolve_preset
from radgloss.training.tracking import check_trackers


def _extra_text(tables: Sequence[PathLike], corpora: Sequence[Corpus]) -> list[Example]:
    """Captions without images, joined by id with their concepts, less any that a corpus also has."""
    rows = [row for table in tables for row in read_table(Path(table)).rows]
    concepts = {row.id: row.cuis for row in rows if row.cuis is not None}
    own = {" ".join(each.caption.lower().split()) for corpus in corpora for each in corpus if each.caption}
    return [
        Example(row.id, None, row.caption, concepts.get(row.id))
        for row in rows
        if row.caption and " ".join(row.caption.lower().split()) not in own
    ]


def _with_sources(preset: Preset, has_text: bool, has_object_files: bool) -> Preset:
    language = preset.captioner.language if preset.captioner else None
    if has_text and (language or (preset.captioner and preset.captioner.vision_language)):
        raise UsageError("--text trains the compact decoder, and this preset has a language model")
    if not has_object_files:
        return preset
    if not (language and language.objects):
        raise UsageError(f"preset {preset.name} reads no object features, so it takes no --objects")
    return Preset.model_validate(merged(preset.model_dump(), {"captioner.language.objects.detector": None}))


def _read_corpora(data: Sequence[Path], out: Path) -> list[Corpus]:
    if any(path.resolve().is_relative_to(out.resolve()) for path in data):
        raise UsageError(f"{out}: holds the corpus; choose another output")
    corpora = list(map(read_corpus, data))
    for path, corpus in zip(data, corpora, strict=True):
        if not any(example.source for example in corpus):
            raise InputError(f"{path}: none of the images that its tables list is there")
    return corpora


def _continues(out: Path, preset: Preset) -> bool:
    """Whether the model that is there has this recipe with fewer epochs, and still has its checkpoints."""
    if not any(out.glob(f"{CHECKPOINTS}/*.checkpoint")):
        return False
    with suppress(InputError):
        before, after = open_folder(out).record.get("preset"), preset.model_dump(mode="json")
        return before != after and only_adds_epochs(before, after)
    return False


def train(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    preset: str = "fast",
    changes: Mapping[str, Any] | None = None,
    *,
    only: Literal["concepts", "caption"] | None = None,
    text: Sequence[PathLike] = (),
    objects: Sequence[PathLike] = (),
    about_data: str = "",
    folds: int = 0,
    seeds: int = 1,
    refit: bool = False,
    log_with: Sequence[str] = (),
    device: str = "auto",
    overwrite: bool = False,
) -> Model | None:
    """Trains a model. An interrupted run resumes when it is called again, and a finished one with more epochs.

    Args:
        data: One corpus or several. Each may have captions, concepts, attributes or any of them.
        out: The model folder to write.
        preset: The recipe, from `radgloss presets`.
        changes: Fields of the preset to change, such as {"encoder.size": 160}.
        only: Leaves out the captioner, or the concepts.
        text: Tables of captions without images, and their concepts, for the compact decoder.
        objects: VinVL's files, in place of the built-in detector.
        about_data: Markdown on the data and its licence, for the card.
        folds: Trains a model for each of this many folds of train, and saves their out-of-fold probabilities.
        seeds: Trains this many models, of each fold. The result is the mean of them all.
        refit: Then trains again on train and valid together, for the epochs that valid chose.
        log_with: Any of "tensorboard" and "mlflow".
        device: "auto", "cpu" or "cuda".
        overwrite: Replaces a model that is already at `out`.

    Returns:
        The model. Of several processes, the first writes it, and the others return None.

    Raises:
        RadglossError: A corpus cannot be used, a field is unknown, or `out` is taken.
    """
    destination, object_files = Path(os.path.abspath(out)), [os.fspath(file) for file in objects]
    left_out = {"captioner": None} if only == "concepts" else {"concepts": False} if only else {}
    settings = _with_sources(resolve_preset(preset, {**(changes or {}), **left_out}), bool(text), bool(object_files))
    if folds == 1 or folds < 0 or seeds < 1:
        raise UsageError("folds are 2 or more, and seeds 1 or more")
    is_several = bool(folds or seeds > 1 or settings.members)
    continues = not (is_several or refit) and _continues(destination, settings)
    MODEL_FORMAT.check_destination(destination, overwrite or continues)
    require_extra("train", "Training", "torch", "timm", "onnx", "onnxscript", "sklearn")
    check_trackers(log_with)
    shared = {key: value for key, value in merged({}, changes or {}).items() if key not in ("captioner", "members")}
    others = [resolve_preset(name, shared | {"captioner": None}) for name in settings.members]
    corpora = _read_corpora(as_paths(data), destination)

    from radgloss.linking.linker import concept_names
    from radgloss.training.captioners.language import check_language
    from radgloss.training.ensembles.folds import train_several
    from radgloss.training.job import Job
    from radgloss.training.processes import Processes
    from radgloss.training.splits import training_splits

    processes = Processes(device)
    names = concept_names() | {cui: name for corpus in corpora for cui, name in corpus.names.items()}
    job = Job(destination, processes, names, _extra_text(text, corpora), object_files, about_data, log_with, overwrite)
    if not processes.is_main:
        log.setLevel(logging.ERROR)
    with workspace(destination) if processes.is_main else nullcontext():
        if settings.captioner:
            check_language(settings.captioner, processes)
        splits = training_splits(corpora)
        if is_several:
            train_several(job, [settings, *others], splits, folds, seeds, refit)
        elif refit:
            earlier = job.fit_part("first", settings, splits)
            job.fit(settings, splits.with_valid_trained_on(), destination, earlier)
        else:
            job.fit(settings, splits, destination, continues=continues)
        if not processes.is_main:
            return None
        shutil.rmtree(workspace_of(destination) / "parts", ignore_errors=True)
    if splits.skipped:
        log.warning("Skipped %d listed images that were missing, unreadable or without labels", splits.skipped)
    return load(destination)
