"""One preprocessing, one encoder, and the heads that read it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radgloss.images.preprocessing import prepare
from radgloss.runtime.config import BranchConfig, Calibration
from radgloss.runtime.graphs import Engine, Graph
from radgloss.threads import batched

_CPU_BATCH_SIZE = 4  # more overflow the processor's cache, and run more slowly


def probabilities(logits: np.ndarray, calibration: Calibration | None = None) -> np.ndarray:
    if calibration:
        logits = calibration.scale * logits + calibration.shift
    return 1 / (1 + np.exp(-logits.clip(-60, 60)))


class Reading(NamedTuple):
    """A branch's outputs, one row an image."""

    embedding: np.ndarray
    scores: np.ndarray  # calibrated, in the order of the branch's CUIs
    word_logits: np.ndarray
    domain_margin: np.ndarray  # negative outside the domain
    tokens: np.ndarray  # empty unless a language model reads them

    def rows(self, rows: Sequence[int]) -> Reading:
        return Reading(*(values[list(rows)] for values in self))


class Branch:
    def __init__(self, config: BranchConfig, engine: Engine, with_tokens: bool = False) -> None:
        self.config, self._engine = config, engine
        outputs = ["features", "tokens"] if with_tokens else ["features"]
        self.encoder = engine.graph(f"{config.name}/encoder", outputs, config.reduced_precision)
        self.heads = engine.graph(f"{config.name}/heads")

    @cached_property
    def encoder_by_cell(self) -> Graph:
        outputs = ["features", "without_cell"]
        return self._engine.graph(f"{self.config.name}/encoder", outputs, self.config.reduced_precision)

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        return prepare(pixels, self.config.encoder.steps, self.config.encoder.size)

    def read(self, squares: Sequence[np.ndarray]) -> Reading:
        size = _CPU_BATCH_SIZE if self._engine.device == "cpu" else len(squares)
        parts = [self.encoder(pixels=np.stack(own)) for own in batched(squares, size)]
        return self.read_features(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def read_features(self, features: np.ndarray, tokens: np.ndarray | None = None) -> Reading:
        outputs, nothing = self.heads(features=features), np.zeros((len(features), 0), np.float32)
        return Reading(
            outputs["embedding"],
            probabilities(outputs.get("concepts", nothing), self.config.calibration),
            outputs.get("words", nothing),
            outputs["domain"][:, 0] - self.config.domain_threshold,
            nothing if tokens is None else tokens,
        )
