"""`radgloss train`: a corpus and a preset in, a model folder out."""

import json
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from radgloss.datasets.examples import Corpus, Example
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.inference.model import Model, load
from radgloss.models.config import MODEL_FORMAT, ModelConfig
from radgloss.models.folder import new_model, seal
from radgloss.progress import log
from radgloss.storage.files import PathLike, as_paths, workspace, workspace_of
from radgloss.training.presets import Preset, merged, resolve_preset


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
    if has_text and language:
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


def _run_stages(
    preset: Preset,
    corpora: list[Corpus],
    text: list[Example],
    objects: list[str],
    about_data: str,
    device: str,
    out: Path,
) -> bool:
    """True in the process that wrote the model."""
    from radgloss.linking.linker import concept_names
    from radgloss.training.captioners.language import check_language
    from radgloss.training.captioners.stage import fit_captioner
    from radgloss.training.card import measure, write_card
    from radgloss.training.curves import write_curves
    from radgloss.training.processes import Processes
    from radgloss.training.splits import training_splits
    from radgloss.training.stages import TrainingRun

    processes = Processes(device)
    with ExitStack() as stack:
        if processes.is_main:
            stack.enter_context(workspace(out))
        else:
            log.setLevel(logging.ERROR)
        if preset.captioner and preset.captioner.language:
            check_language(preset.captioner, processes)
        splits = training_splits(corpora)
        log.info("Training %s on %d images, with %d for validation", preset.name, len(splits.train), len(splits.valid))
        run = TrainingRun(preset, splits, processes, workspace_of(out))
        run.tune_encoder()
        known = concept_names() | {cui: name for corpus in corpora for cui, name in corpus.names.items()}
        names = {cui: known[cui] for cui in getattr(run.heads.get("concepts"), "labels", ()) if known.get(cui)}
        with new_model(out) if processes.is_main else tempfile.TemporaryDirectory() as place:
            reduced_precision = run.encode(folder := Path(place))
            run.fit_heads()
            branch = run.finish_branch(folder, reduced_precision)
            captioner = fit_captioner(run, folder, text, names, objects)
            if not processes.is_main:
                return False
            seal(folder, ModelConfig(name=preset.name, branches=[branch], names=names, captioner=captioner))
            record = {
                "preset": preset.model_dump(mode="json"),
                "images": {"train": len(splits.train), "valid": len(splits.valid), "skipped": splits.skipped},
                "extra_captions": len(text),
                "device": processes.device.type,
                "processes": processes.size,
                "curves": run.curves,
            }
            (folder / "training.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
            write_curves(folder, run.curves)
            del run
            device = str(processes.device) if preset.torch_weights else "cpu"
            measure(folder, splits.held_out, splits.valid, preset.may_borrow_domain_check, device)
            write_card(load(folder, device), splits.tests, splits.valid, objects, preset.about, about_data)
        for checkpoint in workspace_of(out).glob("*.checkpoint"):
            checkpoint.unlink()
    if splits.skipped:
        log.warning("Skipped %d listed images that were missing, unreadable or without labels", splits.skipped)
    return True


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
    device: str = "auto",
    overwrite: bool = False,
) -> Model | None:
    """Trains a model. An interrupted run resumes when it is called again.

    Args:
        data: One corpus or several. Each may have captions, concepts, attributes or any of them.
        out: The model folder to write.
        preset: The recipe, from `radgloss presets`.
        changes: Fields of the preset to change, such as {"encoder.size": 160}.
        only: Leaves out the captioner, or the concepts.
        text: Tables of captions without images, and their concepts, for the compact decoder.
        objects: VinVL's files, in place of the built-in detector.
        about_data: Markdown on the data and its licence, for the card.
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
    MODEL_FORMAT.check_destination(destination, overwrite)
    require_extra("train", "Training", "torch", "timm", "onnx", "onnxscript", "sklearn")
    corpora = _read_corpora(as_paths(data), destination)
    wrote = _run_stages(settings, corpora, _extra_text(text, corpora), object_files, about_data, device, destination)
    return load(destination) if wrote else None
