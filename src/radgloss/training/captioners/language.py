"""Trains a language-model captioner, and writes it into the model folder."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import Dim

from radgloss.captions.decoding import END
from radgloss.captions.evidence import SPECIAL_WORDS
from radgloss.captions.prefix import Tokenizer
from radgloss.captions.subwords import Subwords
from radgloss.captions.torch_language import ARCHITECTURE, WEIGHTS
from radgloss.captions.writers import SUBWORDS
from radgloss.errors import UsageError
from radgloss.networks.backbones import repeated_blocks
from radgloss.networks.captioners.bart import BartContextGraph, BartStepGraph
from radgloss.networks.captioners.language import LanguageCaptioner
from radgloss.networks.captioners.qformer import FirstStage
from radgloss.networks.captioners.vision_language import check_vision_language
from radgloss.networks.pretrained import check_fits, frozen_dtype, load_language_model, loading, revision_of
from radgloss.networks.specs import LanguageSpec
from radgloss.networks.state import trained_state
from radgloss.progress import log
from radgloss.storage.files import file_digest
from radgloss.training.captioners.objects import detect_objects, read_objects
from radgloss.training.captioners.tasks import FirstStageTask, LanguageTask, SplitInputs
from radgloss.training.export import export_graph, save_weights
from radgloss.training.presets import Captioning
from radgloss.training.processes import Processes
from radgloss.training.stages import TrainingRun

_SAMPLE_IMAGES = 256


def _dtype(settings: Captioning, processes: Processes) -> torch.dtype:
    return frozen_dtype(processes.device, settings.schedule.precision != "float32")


def check_language(settings: Captioning, processes: Processes) -> None:
    """All that can be known to be wrong before the hours of encoding."""
    if settings.vision_language:
        if settings.language:
            raise UsageError("captioner.language and captioner.vision_language each write the caption; keep one")
        check_vision_language(settings.vision_language, processes.device, _dtype(settings, processes))
    if not settings.language:
        return
    if settings.first_stage and not settings.language.qformer:
        raise UsageError("captioner.first_stage trains a Q-Former, and captioner.language.qformer is off")
    shards = processes.size if settings.shard else 1
    check_fits(settings.language, processes.device, _dtype(settings, processes), shards)


def _spell(tokenizer: Tokenizer, word: str) -> set[tuple[int, ...]]:
    forms = [word] if word in ",)" else [f" {word}", f" {word[0].upper()}{word[1:]}"]
    return {tuple(tokenizer.after_a_word(form)) for form in forms}


def _opening(config: Any) -> list[int]:
    """What the decoder was pretrained to read first."""
    if config.model_type == "bart":
        return [config.decoder_start_token_id, config.bos_token_id]
    return [config.decoder_start_token_id] if config.is_encoder_decoder else []


def _fit_subwords(
    spec: LanguageSpec, config: Any, folder: Path, words: Sequence[str], splits: list[SplitInputs]
) -> tuple[Tokenizer, Subwords]:
    """Keeps the subwords that the training captions use, and gives each split its targets in their numbers."""
    from transformers import AutoTokenizer

    with loading(spec.name):
        original = AutoTokenizer.from_pretrained(spec.name, revision=spec.revision, trust_remote_code=False)
        original.chat_template = None
        original.save_pretrained(folder / "captioner")
        tokenizer, special = Tokenizer(folder / "captioner"), set(original.all_special_ids)
    captions = [
        {
            row: tokenizer.after_a_word(" ".join(["", *each.caption.split()]))
            for row, each in enumerate(split.examples)
            if each.caption
        }
        for split in splits
    ]
    spellings = [
        (number, run)
        for number, word in list(enumerate(words))[len(SPECIAL_WORDS) :]
        for run in sorted(_spell(tokenizer, word))
        if run and not special.intersection(run)
    ]
    full_stop, colon = (tokenizer.after_a_word(mark)[-1] for mark in ".:")
    used = {full_stop, *(subword for run in (*captions[0].values(), *(run for _, run in spellings)) for subword in run)}
    vocabulary = [original.eos_token_id or 0, *sorted(used - special)]
    number = {subword: at for at, subword in enumerate(vocabulary) if at != END}
    for split, own in zip(splits, captions, strict=True):
        known = {row: [number[subword] for subword in run if subword in number] for row, run in own.items()}
        split.targets = {row: [*run, END][: spec.most_tokens] for row, run in known.items()}
    subwords = Subwords(
        vocabulary=vocabulary,
        opening=_opening(config) or [colon],
        full_stop=number[full_stop],
        spellings=[(word, [number[subword] for subword in run]) for word, run in spellings],
    )
    (folder / SUBWORDS).write_text(subwords.model_dump_json(), encoding="utf-8")
    return tokenizer, subwords


def _build(spec: LanguageSpec, model: Any, subwords: Subwords, train: SplitInputs) -> LanguageCaptioner:
    rows = np.linspace(0, len(train.examples) - 1, _SAMPLE_IMAGES).astype(int)
    region_width = train.objects.shape[2] - 5 if spec.objects else 0
    captioner = LanguageCaptioner(
        spec, model, train.tokens.shape[2], region_width, subwords.vocabulary, subwords.opening
    )
    captioner.bridge.standard_image.standardise_like(torch.from_numpy(train.tokens[rows]).float().flatten(0, 1))
    if spec.objects and len(found := (objects := torch.from_numpy(train.objects[rows]))[objects[..., -1] > 0]):
        captioner.bridge.standard_region.standardise_like(found[:, :region_width].float())
    return captioner


def _export_bart(captioner: LanguageCaptioner, batch: dict[str, np.ndarray], folder: Path) -> int:
    captioner.cpu().eval().model.set_attn_implementation("eager")
    names: list[str] = [name for name in ("tokens", "text", "order", "mask", "objects") if name in batch]
    # The exporter fixes any axis that is 1 in the sample.
    inputs = {name: torch.from_numpy(batch[name][[0, 0]]) for name in names}
    inputs |= {name: inputs[name][:, [0, 0, 0]] for name in names[1:]}
    free = {name: {0: Dim.DYNAMIC} | ({} if name == "tokens" else {1: Dim.DYNAMIC}) for name in names}
    export_graph(BartContextGraph(captioner), inputs, folder / "captioner/context.onnx", axes=free)

    layers, width = captioner.model.config.decoder_layers, captioner.model.config.d_model
    inputs = {
        "previous": torch.zeros(2, 3).long(),
        "place": torch.zeros(1).long(),
        "past": torch.zeros(layers, 2, 3, 5, width),
        "memory": torch.zeros(2, 7, width),
        "mask": torch.ones(2, 7).long(),
    }
    axes = {"previous": (0, 1), "place": (), "past": (1, 2, 3), "memory": (0, 1), "mask": (0, 1)}
    free = {name: dict.fromkeys(own, Dim.DYNAMIC) for name, own in axes.items()}
    export_graph(BartStepGraph(captioner), inputs, folder / "captioner/step.onnx", axes=free)
    return layers


def fit_language(
    run: TrainingRun,
    settings: Captioning,
    folder: Path,
    words: Sequence[str],
    splits: list[SplitInputs],
    shown: dict[str, float],
    names: dict[str, str],
    object_files: Sequence[str],
) -> dict[str, Any]:
    """Returns its own fields of the captioner's config."""
    spec = settings.language
    assert spec
    if spec.objects:
        images = [[example.image for example in split.examples] for split in splits]
        if object_files:
            arrays = read_objects(spec.objects, images, object_files)
        else:
            arrays = detect_objects(spec.objects, images, folder, run.processes)
        splits[0].objects, splits[1].objects = arrays
    with loading(spec.name):
        model = load_language_model(spec, _dtype(settings, run.processes))
    prompts = Counter(example.prompt for example in splits[0].examples if example.prompt)
    stored = {"revision": revision_of(spec), "prompt": prompts.most_common(1)[0][0] if prompts else spec.prompt}
    if Path(spec.name).is_dir() and not model.config.is_encoder_decoder:
        stored["name"] = str(Path(spec.name).resolve())
    tokenizer, subwords = _fit_subwords(spec, model.config, folder, words, splits)
    torch.manual_seed(run.preset.seed)
    captioner = _build(spec, model, subwords, splits[0])
    if settings.shard and captioner.is_causal:
        run.processes.shard(repeated_blocks(model))
    captioner.to(run.processes.device)

    inputs = spec, stored, sorted(prompts.items()), [file_digest(Path(file)) for file in object_files]
    if settings.first_stage and captioner.bridge.qformer:
        stage = FirstStage(captioner.bridge.qformer, len(subwords.vocabulary), spec.most_tokens, spec.dropout)
        first = FirstStageTask(stage.to(run.processes.device), captioner.bridge.standard_image, *splits)
        run.fit(first, settings.first_stage.for_corpus(first.size), inputs)
    task = LanguageTask(captioner, spec, tokenizer, names, *splits, shown)
    run.fit(task, settings.schedule.for_corpus(task.size), inputs, settings.concepts, settings.neighbours)

    layers = 0
    if not captioner.is_causal:
        (folder / ARCHITECTURE).write_text(json.dumps(json.loads(model.config.to_json_string())), encoding="utf-8")
    if model.config.model_type == "bart" and run.processes.is_main:
        log.info("Exporting BART")
        layers = _export_bart(captioner, task.inputs(splits[0], np.array([0]), [[]]), folder)
    if run.preset.torch_weights or not layers:
        save_weights(trained_state(captioner), folder / WEIGHTS)
    return {"kind": "language", "language": spec.model_copy(update=stored), "exported_layers": layers}
