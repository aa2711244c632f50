"""`radgloss train`: a corpus and a preset in, a model folder out."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from radgloss.corpus.examples import Corpus, Example
from radgloss.corpus.layouts import read_corpus
from radgloss.corpus.tables import read_table
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.files import PathLike, atomic_folder
from radgloss.progress import log
from radgloss.runtime.config import ModelConfig
from radgloss.runtime.folder import check_destination, seal
from radgloss.runtime.model import Model, load
from radgloss.training.presets import Preset, merged, resolve_preset


def _extra_text(tables: Sequence[PathLike], corpus: Corpus) -> list[Example]:
    """Captions without images, joined by id with their concepts, less any that the corpus also has."""
    rows = [row for table in tables for row in read_table(Path(table)).rows]
    concepts = {row.id: row.cuis for row in rows if row.cuis is not None}
    own = {" ".join(example.caption.lower().split()) for example in corpus if example.caption}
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


def train(
    data: PathLike,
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
    """Trains a preset, with `changes` to its fields. An interrupted run resumes when it is called again.

    Of several processes, the first writes the model and returns it.
    """
    destination = Path(os.path.abspath(out))
    settings = resolve_preset(preset, {**(changes or {}), **({"captioner": None} if only == "concepts" else {})})
    object_files = [os.fspath(file) for file in objects]
    settings = _with_sources(settings, bool(text), bool(object_files))
    check_destination(destination, overwrite)
    if Path(data).resolve().is_relative_to(destination.resolve()):
        raise UsageError(f"{out}: holds the corpus; choose another output")
    require_extra("train", "Training", "torch", "timm", "onnx", "onnxscript", "sklearn")
    corpus = read_corpus(data)
    if not any(example.source for example in corpus):
        raise InputError(f"{data}: none of the images that its tables list is there")
    extra_text = _extra_text(text, corpus)

    from radgloss.linking.linker import concept_names
    from radgloss.training.captioning import fit_captioner
    from radgloss.training.card import write_card
    from radgloss.training.curves import write_curves
    from radgloss.training.language import check_language
    from radgloss.training.off_topic import off_topic_images
    from radgloss.training.splits import training_splits
    from radgloss.training.stages import TrainingRun
    from radgloss.training.team import Team

    team = Team(device)
    if not team.leads:
        log.setLevel(logging.ERROR)
    if settings.captioner and settings.captioner.language:
        check_language(settings.captioner, team)
    splits = training_splits(corpus)
    log.info("Training %s on %d images, with %d for validation", preset, len(splits.train), len(splits.valid))
    off_topic, held_out = off_topic_images(corpus, len(splits.train))
    checkpoints = destination.with_name(f".{destination.name}.checkpoints")
    run = TrainingRun(settings, splits, off_topic, only != "caption", team, checkpoints)
    run.tune_encoder()
    known = concept_names() | corpus.names
    names = {cui: known[cui] for cui in run.cuis if known.get(cui)}
    workspace: AbstractContextManager[Any] = atomic_folder(destination) if team.leads else tempfile.TemporaryDirectory()
    with workspace as place:
        reduced_precision = run.encode(folder := Path(place))
        run.fit_heads()
        branch = run.finish_branch(folder, reduced_precision)
        captioner = fit_captioner(run, folder, extra_text, names, object_files)
        if not team.leads:
            return None
        seal(folder, ModelConfig(name=preset, branches=[branch], names=names, captioner=captioner))
        record = {
            "preset": settings.model_dump(mode="json"),
            "images": {"train": len(splits.train), "valid": len(splits.valid), "skipped": splits.skipped},
            "extra_captions": len(extra_text),
            "device": team.device.type,
            "processes": team.size,
            "curves": run.curves,
        }
        (folder / "training.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
        write_curves(folder, run.curves)
        del run
        scoring_device = str(team.device) if settings.torch_weights else "cpu"
        write_card(folder, corpus, splits.valid, held_out, object_files, settings.about, about_data, scoring_device)
    shutil.rmtree(checkpoints, ignore_errors=True)
    if splits.skipped:
        log.warning("Skipped %d listed images that were missing, unreadable or without labels", splits.skipped)
    return load(destination)
