"""The captioner's stage of a training run: what both kinds of decoder share, and the compact one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from radgloss.captions.decoding import END
from radgloss.captions.evidence import WordTable
from radgloss.captions.free import LEXICON, STORED_CAPTIONS, STORED_EMBEDDINGS
from radgloss.captions.retrieved import CaptionStore, StoredCaptions
from radgloss.captions.writers import CompactInputs
from radgloss.datasets.examples import Example
from radgloss.models.config import CaptionerConfig
from radgloss.networks.captioners.decoder import CompactDecoder, ContextGraph, StepGraph
from radgloss.ontology.words import opening_sentence
from radgloss.training.captioners.language import fit_language
from radgloss.training.captioners.lexicon import build_lexicon
from radgloss.training.captioners.tasks import CompactTask, SplitInputs
from radgloss.training.captioners.vision_language import fit_vision_language
from radgloss.training.export import export_graph, save_weights
from radgloss.training.presets import Captioning
from radgloss.training.splits import related_rows
from radgloss.training.stages import BRANCH, TrainingRun, base_rates

_LONGEST_CAPTION = 36
_MOST_STORED_WORDS = 24
_COMMON = 0.025


def _store_captions(folder: Path, train: SplitInputs) -> CaptionStore:
    rows = [row for row, example in enumerate(train.examples[: len(train.embeddings)]) if example.caption]
    examples = [train.examples[row] for row in rows]
    group = {row: number for number, members in enumerate(related_rows(examples)) for row in members}
    stored = StoredCaptions(
        captions=[" ".join(opening_sentence(each.caption or "").split()[:_MOST_STORED_WORDS]) for each in examples],
        groups=[group[row] for row in range(len(rows))],
    )
    (folder / STORED_CAPTIONS).write_text(stored.model_dump_json(), encoding="utf-8")
    np.save(folder / STORED_EMBEDDINGS, embeddings := train.embeddings[rows].astype(np.float16))
    return CaptionStore(embeddings, stored)


def _share_shown(run: TrainingRun) -> dict[str, float]:
    """The concept head mostly finds the common concepts, so a decoder must not lean on rare ones."""
    head = run.heads["concepts"]
    pairs = zip(head.labels, base_rates(head, run.splits.train), strict=True)
    return {cui: 0.95 if share > _COMMON else 0.35 for cui, share in pairs}


def _fit_compact(
    run: TrainingRun,
    settings: Captioning,
    folder: Path,
    table: WordTable,
    splits: list[SplitInputs],
    shown: dict[str, float],
) -> None:
    for split in splits:
        captions = ((row, example.caption) for row, example in enumerate(split.examples))
        split.targets = {row: [*table.numbers(caption), END][:_LONGEST_CAPTION] for row, caption in captions if caption}
    inputs = CompactInputs(list(shown), table, settings.neighbours > 0)
    decoder = CompactDecoder(settings.decoder, run.encoder.width, inputs.width - 1, len(table.number))
    text_only = splits[0].examples[len(splits[0].embeddings) :]
    task = CompactTask(decoder.to(run.processes.device), inputs, *splits, shown)
    run.fit(task, settings.schedule.for_corpus(task.size), settings.model_dump(exclude={"schedule"}), text_only)

    samples = {"embedding": torch.zeros(2, run.encoder.width), "concepts": torch.zeros(2, inputs.width)}
    export_graph(ContextGraph(decoder), samples, folder / "captioner/context.onnx")
    samples = {"state": ContextGraph(decoder)(**samples)["state"].detach(), "previous": torch.zeros(2).long()}
    export_graph(StepGraph(decoder), samples, folder / "captioner/step.onnx")
    if run.preset.torch_weights:
        save_weights(decoder.state_dict(), folder / "captioner/decoder.safetensors")


def fit_captioner(
    run: TrainingRun, folder: Path, extra_text: Sequence[Example], names: dict[str, str], object_files: Sequence[str]
) -> CaptionerConfig | None:
    if "words" not in run.heads or (settings := run.preset.captioner) is None:
        return None
    (folder / "captioner").mkdir()
    examples = {"train": [*run.splits.train, *extra_text], "valid": run.splits.valid}
    lexicon = build_lexicon(
        run.heads["words"].labels, [example.caption for example in examples["train"] if example.caption]
    )
    (folder / LEXICON).write_text(lexicon.model_dump_json(), encoding="utf-8")
    table, splits = WordTable(lexicon), []
    for name, images in (("train", len(run.splits.train)), ("valid", len(run.splits.valid))):
        embeddings = run.embeddings(name, slice(images))
        splits.append(SplitInputs(examples[name], embeddings, [()] * images, {}, run.tokens.get(name)))
    if settings.neighbours:
        store = _store_captions(folder, splits[0])
        for split in splits:
            split.similar = store.captions_near(split.embeddings, settings.neighbours)
    shown = _share_shown(run) if settings.concepts and "concepts" in run.heads else {}

    torch.manual_seed(run.preset.seed)
    if settings.vision_language:
        own = fit_vision_language(run, settings, folder, splits, shown, names)
    elif settings.language:
        own = fit_language(run, settings, folder, lexicon.words, splits, shown, names, object_files)
    else:
        _fit_compact(run, settings, folder, table, splits, shown)
        own = {"decoder": settings.decoder}

    return CaptionerConfig(
        branch=BRANCH, concepts=settings.concepts, neighbours=settings.neighbours, decoding=settings.decoding, **own
    )
