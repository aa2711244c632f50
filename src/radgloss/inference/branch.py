"""One preprocessing, one encoder, and the heads that read it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from radgloss.engines.graphs import Engine, Graph
from radgloss.heads.base import Head, Vote
from radgloss.heads.concepts import ConceptHead
from radgloss.models.config import BranchConfig
from radgloss.models.folder import ModelFolder
from radgloss.preprocessing.steps import prepare, to_square_rgb
from radgloss.threads import batched

_CPU_BATCH_SIZE = 4  # more overflow the processor's cache, and run more slowly


class Reading(NamedTuple):
    """One row a case."""

    embedding: np.ndarray
    votes: list[Vote]

    def votes_of[H: Head](self, kind: type[H]) -> list[Vote[H]]:
        return [vote for vote in self.votes if isinstance(vote.head, kind)]


class Branch:
    def __init__(self, folder: ModelFolder, config: BranchConfig, engine: Engine) -> None:
        self.folder, self.config, self._engine = folder, config, engine
        self.fingerprint = folder.encoder_fingerprint(config)
        self.heads: list[Head] = [head for head in config.heads if config.votes or not isinstance(head, ConceptHead)]
        outputs = ["embedding", *(head.name for head in self.heads if head.network)]
        self.heads_graph = engine.graph(f"{config.name}/heads", outputs)

    def _encoder(self, *outputs: str) -> Graph:
        return self._engine.graph(f"{self.config.encoder_folder}/encoder", outputs, self.config.reduced_precision)

    @cached_property
    def encoder(self) -> Graph:
        return self._encoder("features")

    @cached_property
    def encoder_with_tokens(self) -> Graph:
        return self._encoder("features", "tokens")

    @cached_property
    def encoder_by_cell(self) -> Graph:
        return self._encoder("features", "without_cell")

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        return prepare(pixels, self.config.encoder.steps, self.config.encoder.size)

    def encode(self, squares: Sequence[np.ndarray], graph: Graph | None = None) -> dict[str, np.ndarray]:
        size = _CPU_BATCH_SIZE if self._engine.device == "cpu" else len(squares)
        parts = [(graph or self.encoder)(pixels=np.stack(own)) for own in batched(squares, size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def encode_views(self, squares: Sequence[np.ndarray], graph: Graph) -> dict[str, np.ndarray]:
        """With features that are the mean over each square, its mirror image and its middle."""
        outputs, cut = self.encode(squares, graph), len(squares[0]) // 16
        middles = [to_square_rgb(each[cut:-cut, cut:-cut], len(each)) for each in squares]
        others = (self.encode(views, graph)["features"] for views in ([each[:, ::-1] for each in squares], middles))
        return outputs | {"features": np.mean([outputs["features"], *others], 0)}

    def read(self, features: Sequence[np.ndarray]) -> Reading:
        """`features` has a row for each picture of each case."""
        outputs, ends = self.heads_graph(features=np.concatenate(features)), np.cumsum(list(map(len, features)))

        def by_case(
            values: np.ndarray, pool: Callable[[np.ndarray], np.ndarray]
        ) -> tuple[np.ndarray, list[np.ndarray]]:
            if len(values) == len(ends):
                return values, []
            parts = np.split(values, ends[:-1])
            return np.stack(list(map(pool, parts))), parts

        votes = [Vote(head, *by_case(head.scores(head.logits(outputs)), head.pooled)) for head in self.heads]
        return Reading(by_case(outputs["embedding"], lambda own: own.mean(0))[0], votes)
