"""The captioner's stage of a training run: what both kinds of decoder share, and the compact one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from radgloss.corpus.examples import Example
from radgloss.corpus.words import opening_sentence
from radgloss.neighbours.recall import Recall
from radgloss.networks.decoder import CompactDecoder, ContextGraph, StepGraph
from radgloss.runtime.branch import probabilities
from radgloss.runtime.captioner import LEXICON, STORED_CAPTIONS, STORED_EMBEDDINGS, StoredCaptions
from radgloss.runtime.config import CaptionerConfig
from radgloss.runtime.decoding import END
from radgloss.runtime.evidence import WordTable
from radgloss.runtime.writers import CompactInputs
from radgloss.training.caption_tasks import CompactTask, Side
from radgloss.training.export import export_graph, save_weights
from radgloss.training.grounding import build_lexicon, fit_grounding
from radgloss.training.language import fit_language
from radgloss.training.presets import Captioning
from radgloss.training.rules import Truth, fit_calibration
from radgloss.training.splits import related_rows
from radgloss.training.stages import BRANCH, TrainingRun

_LONGEST_CAPTION = 36
_MOST_STORED_WORDS = 24
_COMMON = 0.025


def _store_captions(folder: Path, train: Side) -> Recall:
    rows = [row for row, example in enumerate(train.examples[: len(train.embeddings)]) if example.caption]
    examples = [train.examples[row] for row in rows]
    group = {row: number for number, members in enumerate(related_rows(examples)) for row in members}
    stored = StoredCaptions(
        captions=[" ".join(opening_sentence(each.caption or "").split()[:_MOST_STORED_WORDS]) for each in examples],
        groups=[group[row] for row in range(len(rows))],
    )
    (folder / STORED_CAPTIONS).write_text(stored.model_dump_json(), encoding="utf-8")
    np.save(folder / STORED_EMBEDDINGS, embeddings := train.embeddings[rows].astype(np.float16))
    return Recall(embeddings, stored.captions, stored.groups)


def _chance_shown(run: TrainingRun) -> dict[str, float]:
    """The concept head mostly finds the common concepts, so a decoder must not lean on rare ones."""
    frequencies = run.targets["train"].labels["concepts"].frequencies()
    return {cui: 0.95 if share > _COMMON else 0.35 for cui, share in zip(run.cuis, frequencies, strict=True)}


def _fit_compact(
    run: TrainingRun, settings: Captioning, folder: Path, table: WordTable, sides: list[Side], shown: dict[str, float]
) -> None:
    for side in sides:
        captions = ((row, example.caption) for row, example in enumerate(side.examples))
        side.targets = {row: [*table.numbers(caption), END][:_LONGEST_CAPTION] for row, caption in captions if caption}
    inputs = CompactInputs(list(shown), table, settings.neighbours > 0)
    decoder = CompactDecoder(settings.decoder, run.encoder.width, inputs.width - 1, len(table.number))
    text_only = sides[0].examples[len(sides[0].embeddings) :]
    task = CompactTask(decoder.to(run.team.device), inputs, *sides, shown)
    run.fit(task, settings.schedule.for_corpus(task.size), settings, text_only)

    samples = {"embedding": torch.zeros(2, run.encoder.width), "concepts": torch.zeros(2, inputs.width)}
    export_graph(ContextGraph(decoder), samples, folder / "captioner/context.onnx")
    samples = {"state": ContextGraph(decoder)(**samples)["state"].detach(), "previous": torch.zeros(2).long()}
    export_graph(StepGraph(decoder), samples, folder / "captioner/step.onnx")
    if run.preset.torch_weights:
        save_weights(decoder.state_dict(), folder / "captioner/decoder.safetensors")


def fit_captioner(
    run: TrainingRun, folder: Path, extra_text: Sequence[Example], names: dict[str, str], object_files: Sequence[str]
) -> CaptionerConfig | None:
    if not run.words or (settings := run.preset.captioner) is None:
        return None
    (folder / "captioner").mkdir()
    examples = {"train": [*run.splits.train, *extra_text], "valid": run.splits.valid}
    lexicon = build_lexicon(run.words, [example.caption for example in examples["train"] if example.caption])
    (folder / LEXICON).write_text(lexicon.model_dump_json(), encoding="utf-8")
    table, sides = WordTable(lexicon), []
    for name, images in (("train", len(run.splits.train)), ("valid", len(run.splits.valid))):
        embeddings = run.outputs(name, "embedding", slice(images))
        sides.append(Side(examples[name], embeddings, [()] * images, {}, run.tokens.get(name)))
    if settings.neighbours:
        recall = _store_captions(folder, sides[0])
        for side in sides:
            side.similar = recall.captions_near(side.embeddings, settings.neighbours)
    shown = _chance_shown(run) if settings.concepts and run.cuis else {}

    torch.manual_seed(run.preset.seed)
    if settings.language:
        own = fit_language(run, settings, folder, lexicon.words, sides, shown, names, object_files)
    else:
        _fit_compact(run, settings, folder, table, sides, shown)
        own = {"decoder": settings.decoder}

    labels = run.targets["valid"].labels["words"]
    logits, truth = run.outputs("valid", "words")[labels.known], Truth.of(labels).matrix
    calibration = fit_calibration(logits, truth)
    return CaptionerConfig(
        branch=BRANCH,
        concepts=settings.concepts,
        neighbours=settings.neighbours,
        decoding=settings.decoding,
        calibration=calibration,
        grounding=fit_grounding(table, probabilities(logits, calibration), truth),
        **own,
    )
