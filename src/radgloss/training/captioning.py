"""Trains the compact decoder, and fits what grounding needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from radgloss.corpus.examples import Example
from radgloss.corpus.words import REPORTING_VERBS, opening_sentence, tokens, usual_spellings
from radgloss.networks.decoder import CompactDecoder
from radgloss.runtime.config import Grounding
from radgloss.runtime.decoding import END
from radgloss.runtime.evidence import SPECIAL_WORDS, Lexicon, WordTable
from radgloss.scoring.claims import findings, is_circumstance
from radgloss.threads import batched
from radgloss.training.presets import Schedule
from radgloss.training.targets import Labels

_LONGEST_CAPTION = 36
_PADDING = -100
_SETTING_SHARE = 0.3
_CLAIM_PRECISION = 0.8


def _setting_words(captions: Sequence[str]) -> set[str]:
    """Words that often come before "showing" and its like describe the image; the others say what was found."""
    before: Counter[str] = Counter()
    overall: Counter[str] = Counter()
    for words in (tokens(opening_sentence(caption)) for caption in captions):
        if (verb := next((at for at, word in enumerate(words) if word in REPORTING_VERBS), None)) is not None:
            before.update(words[:verb])
            overall.update(words)
    return {
        word
        for word, uses in before.items()
        if uses >= _SETTING_SHARE * overall[word] and not is_circumstance(word) and not findings(word)
    }


def build_lexicon(evidence: list[str], captions: Sequence[str]) -> Lexicon:
    words = list(dict.fromkeys(label.partition("#")[0] for label in evidence))
    spellings, settings = usual_spellings(captions), _setting_words(captions)
    lexicon = Lexicon(
        words=[*SPECIAL_WORDS, *(spellings.get(word, word) for word in words)],
        evidence=evidence,
        settings=[word for word in words if word in settings],
    )
    table = WordTable(lexicon)
    return lexicon.model_copy(update={"runs": table.phrasing.runs_in(map(table.numbers, captions))})


def fit_grounding(table: WordTable, evidence: np.ndarray, truth: np.ndarray) -> Grounding:
    """The lowest bar above which four claims in five are in the valid captions. A stronger model says more."""
    claims = table.is_claim[table.evidence_word]
    chances, right = evidence[:, claims].ravel(), truth[:, claims].ravel()
    for bar in np.arange(50, 100, 5) / 100:
        stated = right[chances >= bar]
        if len(stated) >= 10 and stated.mean() >= _CLAIM_PRECISION:
            return Grounding(claim_bar=float(bar))
    return Grounding()


class Sentences:
    """Examples as token numbers. Those past the end of `embeddings` are text without an image."""

    def __init__(self, examples: Sequence[Example], embeddings: np.ndarray, table: WordTable, cuis: Sequence[str]):
        self.embeddings, self.concepts = embeddings, Labels(cuis, (example.cuis for example in examples))
        self.tokens = {row: table.numbers(example.caption) for row, example in enumerate(examples) if example.caption}


class CaptionBatch(NamedTuple):
    embedding: np.ndarray
    concepts: np.ndarray
    following: np.ndarray


class CaptionTask:
    label = "Captioner"

    def __init__(self, decoder: CompactDecoder, train: Sentences, valid: Sentences) -> None:
        self.module: nn.Module = decoder
        self._device, self._train, self._valid = decoder.bias.device, train, valid if valid.tokens else train
        self.size = len(train.tokens)
        # The concept head mostly finds the common concepts, so the decoder must not lean on rare ones.
        self._chance_shown = np.where(train.concepts.frequencies() > 0.025, 0.95, 0.35)

    def rates(self, schedule: Schedule) -> list[tuple[nn.Parameter, float]]:
        return [(weight, schedule.learning_rate) for weight in self.module.parameters()]

    def _batch(self, side: Sentences, rows: list[int], random: np.random.Generator) -> CaptionBatch:
        has_image = np.array(rows) < len(side.embeddings)
        embedding = side.embeddings[np.where(has_image, rows, 0)] * has_image[:, None]
        shown = side.concepts.dense(rows) & (random.random((len(rows), side.concepts.width)) < self._chance_shown)
        targets = [[*side.tokens[row], END][:_LONGEST_CAPTION] for row in rows]
        following = np.full((len(rows), max(map(len, targets))), _PADDING)
        for at, target in enumerate(targets):
            following[at, : len(target)] = target
        return CaptionBatch(embedding, np.column_stack([shown, has_image]).astype(np.float32), following)

    def batches(self, size: int, random: np.random.Generator) -> Iterator[CaptionBatch]:
        # Batches of roughly one length waste little on padding, yet still differ from epoch to epoch.
        rows = sorted(self._train.tokens, key=lambda row: len(self._train.tokens[row]) * random.uniform(0.6, 1.4))
        groups = list(batched(rows, size))
        return (self._batch(self._train, groups[at], random) for at in random.permutation(len(groups)))

    def _summed_loss(self, batch: CaptionBatch) -> Tensor:
        embedding, concepts, following = (torch.from_numpy(part).to(self._device) for part in batch)
        previous = functional.pad(following[:, :-1].clamp(min=0), (1, 0), value=END)
        logits = self.module(embedding, concepts, previous)
        return functional.cross_entropy(logits.flatten(0, 1).float(), following.flatten(), reduction="sum")

    def loss(self, batch: CaptionBatch) -> Tensor:
        return self._summed_loss(batch) / (20 * len(batch.following))  # every word weighs the same in every batch

    def validate(self) -> dict[str, float]:
        random = np.random.default_rng(0)
        batches = [self._batch(self._valid, rows, random) for rows in batched(self._valid.tokens, 128)]
        words = sum((batch.following != _PADDING).sum() for batch in batches)
        return {"loss": sum(float(self._summed_loss(batch)) for batch in batches) / int(words)}
