"""Captions from the compact decoder."""

from collections.abc import Sequence

import numpy as np

from radgloss.corpus.words import sentence
from radgloss.runtime.branch import probabilities
from radgloss.runtime.config import CaptionerConfig
from radgloss.runtime.decoding import beam_search
from radgloss.runtime.evidence import EvidenceGuide, Lexicon, WordTable
from radgloss.runtime.graphs import Engine

LEXICON = "captioner/lexicon.json"
_LIKELY = 0.05


class Captioner:
    def __init__(self, config: CaptionerConfig, lexicon: Lexicon, cuis: Sequence[str], engine: Engine) -> None:
        self.config = config
        self._words, self._table = lexicon.words, WordTable(lexicon)
        self._concept_column = {cui: column for column, cui in enumerate(cuis)}
        self._context_graph, self._step_graph = engine.graph("captioner/context"), engine.graph("captioner/step")

    def _step(self, state: np.ndarray, previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._step_graph(state=state, previous=previous)
        return outputs["log_probabilities"], outputs["next_state"]

    def likely_words(self, word_logits: np.ndarray) -> dict[str, float]:
        evidence, words = probabilities(word_logits, self.config.calibration), self._table.evidence_word
        likely = (evidence >= _LIKELY) & ~(self._table.is_function | self._table.is_verb)[words]
        return {self._words[word]: float(chance) for word, chance in zip(words[likely], evidence[likely], strict=True)}

    def write(
        self,
        embedding: np.ndarray,
        word_logits: np.ndarray,
        concepts: Sequence[Sequence[str]],
        modalities: Sequence[str | None],
        grounded: bool,
    ) -> list[str]:
        """One caption an image, in agreement with its modality and the concepts that are shown beside it."""
        shown = np.zeros((len(concepts), len(self._concept_column) + 1), np.float32)
        shown[:, -1] = 1
        for row, cuis in enumerate(concepts):
            shown[row, [self._concept_column[cui] for cui in cuis if cui in self._concept_column]] = 1
        evidence = probabilities(word_logits, self.config.calibration)
        guide = EvidenceGuide(self._table, self.config, evidence, modalities, grounded)
        state = self._context_graph(embedding=embedding, concepts=shown)["state"]
        sequences = beam_search(self._step, state, guide, self.config.decoding.beams, self.config.decoding.max_words)
        return [sentence([self._words[token] for token in tokens]) for tokens in sequences]
