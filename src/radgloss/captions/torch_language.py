"""Runs a language-model captioner in PyTorch: T5 and causal models anywhere, and BART on a GPU."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from radgloss.captions.subwords import Subwords
from radgloss.captions.writers import SUBWORDS
from radgloss.hardware import choose_device
from radgloss.models.folder import ModelFolder
from radgloss.networks.captioners.language import LanguageCaptioner, Progress
from radgloss.networks.pretrained import (
    check_fits,
    empty_language_model,
    from_cache_first,
    frozen_dtype,
    load_language_model,
    loading,
)
from radgloss.networks.specs import LanguageSpec
from radgloss.networks.state import restore

WEIGHTS, ARCHITECTURE = "captioner/language.safetensors", "captioner/architecture.json"


def _language_model(folder: ModelFolder, spec: LanguageSpec, device: torch.device, dtype: torch.dtype) -> Any:
    if folder.has(ARCHITECTURE):
        from transformers import AutoConfig

        return empty_language_model(AutoConfig.for_model(**json.loads(folder.file(ARCHITECTURE).read_bytes())))

    def load(own: LanguageSpec) -> Any:
        check_fits(own, device, dtype)
        return load_language_model(own, dtype)

    return from_cache_first(spec, load)


def load_captioner(folder: ModelFolder, device: torch.device, dtype: torch.dtype) -> LanguageCaptioner:
    assert folder.config.captioner and folder.config.captioner.language
    spec = folder.config.captioner.language
    weights, subwords = (
        load_file(folder.file(WEIGHTS)),
        Subwords.model_validate_json(folder.file(SUBWORDS).read_bytes()),
    )
    widths = (len(weights.get(f"bridge.standard_{part}.centre", ())) for part in ("image", "region"))
    with loading(str(folder.path) if folder.has(ARCHITECTURE) else spec.name):
        model = _language_model(folder, spec, device, dtype)
        captioner = LanguageCaptioner(spec, model, next(widths), next(widths), subwords.vocabulary, subwords.opening)
        restore(captioner, weights)
    captioner.model.to(dtype)
    return captioner.to(device).eval()


class TorchLanguage:
    def __init__(self, folder: ModelFolder, device: str, exact: bool) -> None:
        self._device, self._lock = choose_device(device), threading.Lock()
        self._captioner = load_captioner(folder, self._device, frozen_dtype(self._device, not exact))
        self.is_causal = self._captioner.is_causal

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._lock, torch.inference_mode():  # torch's own threads fill the cores
            yield

    def begin(self, inputs: Mapping[str, np.ndarray]) -> Progress:
        with self._running():
            return self._captioner.begin(
                **{name: torch.tensor(part, device=self._device) for name, part in inputs.items()}
            )

    def step(self, state: Progress, previous: np.ndarray) -> tuple[np.ndarray, Progress]:
        with self._running():
            scores, state = self._captioner.step(state, torch.tensor(previous, device=self._device))
        return scores.cpu().numpy(), state
