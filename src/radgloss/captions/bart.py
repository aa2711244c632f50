"""Runs an exported BART captioner. networks/bart.py says what its graphs take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from radgloss.engines.graphs import Engine


@dataclass(frozen=True)
class _Progress:
    """Reordering is put off until the next step, so that the past is copied once a step."""

    memory: np.ndarray  # one for each image
    mask: np.ndarray
    past: np.ndarray  # layers x rows x length x width
    latest: np.ndarray  # layers x rows x width
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray) -> _Progress:
        images = np.unique(rows // (len(self.rows) // len(self.memory)))
        kept = slice(None) if len(images) == len(self.memory) else images
        return replace(self, memory=self.memory[kept], mask=self.mask[kept], rows=self.rows[rows])


class ExportedBart:
    is_causal = False

    def __init__(self, engine: Engine, layers: int) -> None:
        self._layers = layers
        self._context = engine.graph("captioner/context", ["memory"], reduced_precision=True)
        self._step = engine.graph("captioner/step", ["log_probabilities", "inputs"], reduced_precision=True)

    def begin(self, inputs: Mapping[str, np.ndarray]) -> _Progress:
        memory = self._context(**inputs)["memory"]
        blank = np.zeros((self._layers, len(memory), 1, memory.shape[2]), np.float32)
        return _Progress(memory, inputs["mask"], blank[:, :, :0], blank[:, :, 0], np.arange(len(memory)))

    def step(self, state: _Progress, previous: np.ndarray) -> tuple[np.ndarray, _Progress]:
        layers, _, length, width = state.past.shape
        past, images = np.empty((layers, len(state), length + 1, width), np.float32), len(state.memory)
        for row, parent in enumerate(state.rows.tolist()):
            past[:, row, :length] = state.past[:, parent]
        past[:, :, length] = state.latest[:, state.rows]
        outputs = self._step(
            previous=previous.reshape(images, -1),
            place=np.array([length]),
            past=past.reshape(layers, images, -1, length + 1, width),
            memory=state.memory,
            mask=state.mask,
        )
        following = replace(state, past=past, latest=outputs["inputs"], rows=np.arange(len(state)))
        return outputs["log_probabilities"], following
