"""AlignScore in its nli_sp mode (Zha et al., 2023): how surely the reference entails each sentence of a caption."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from radgloss.errors import UsageError
from radgloss.evaluation.learned.backends import Backend, length_batches, loading
from radgloss.progress import track
from radgloss.threads import batched

OFFICIAL, _CHECKPOINT, _BASE = "yzha/AlignScore", "AlignScore-base.ckpt", "FacebookAI/roberta-base"
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bFig\.)(?<!\b[A-Z]\.)\s+(?=[A-Z(\d])")
_CHUNK_WORDS = 350
_MOST_TOKENS = 512

Entailment = Callable[[dict[str, Tensor]], Tensor]


def _from_checkpoint(file: Path, backend: Backend) -> tuple[Any, Entailment]:
    """Its three-way head reads the pooled output, and the first class is "aligned"."""
    base = file.parent if (file.parent / "config.json").is_file() else _BASE
    weights = torch.load(file, map_location="cpu", weights_only=True, mmap=True)["state_dict"]
    network = AutoModel.from_config(AutoConfig.from_pretrained(base))
    network.load_state_dict({name: weights[f"base_model.{name}"] for name in network.state_dict()})
    network, head = (
        backend.prepare(network),
        [weights[f"tri_layer.{part}"].to(backend.device) for part in ("weight", "bias")],
    )

    def entailment(inputs: dict[str, Tensor]) -> Tensor:
        return torch.nn.functional.linear(network(**inputs).pooler_output, *head).float().softmax(1)[:, 0]

    return AutoTokenizer.from_pretrained(base), entailment


def _load(model: str, backend: Backend) -> tuple[Any, Entailment]:
    if model == OFFICIAL or model.endswith(".ckpt"):
        return _from_checkpoint(Path(hf_hub_download(model, _CHECKPOINT) if model == OFFICIAL else model), backend)
    network = backend.prepare(AutoModelForSequenceClassification.from_pretrained(model, trust_remote_code=False))
    if not (columns := [at for at, label in network.config.id2label.items() if label.lower().startswith("entail")]):
        raise UsageError(f"{model}: has no class for entailment, so it cannot stand in for AlignScore")
    return AutoTokenizer.from_pretrained(
        model
    ), lambda inputs: network(**inputs).logits.float().softmax(1)[:, columns[0]]


def sentences(text: str) -> list[str]:
    return [each for each in _SENTENCE_END.split(text.strip()) if each]


def _chunks(text: str) -> list[str]:
    parts = sentences(text) or [""]
    return list(map(" ".join, batched(parts, max(1, len(parts) // (len(text.split()) // _CHUNK_WORDS + 1)))))


def alignscore(predicted: Sequence[str], references: Sequence[str], model: str, backend: Backend) -> np.ndarray:
    """Each sentence takes the chunk of the reference that supports it best."""
    with loading(model):
        tokenizer, entailment = _load(model, backend)
    cases = [(sentences(mine), _chunks(theirs)) for mine, theirs in zip(predicted, references, strict=True)]
    pairs = list(dict.fromkeys((chunk, claim) for claims, chunks in cases for claim in claims for chunk in chunks))
    tokenizer.split_special_tokens = True
    rows = [tokenizer(*pair, truncation=True, max_length=_MOST_TOKENS)["input_ids"] for pair in pairs]
    batches, support = length_batches(rows), dict[tuple[str, str], float]()
    with backend.running():
        for own in track(batches, "AlignScore", len(batches)):
            scores = entailment(backend.inputs([rows[at] for at in own], tokenizer.pad_token_id))
            support |= dict(zip([pairs[at] for at in own], scores.tolist(), strict=True))
    best = ([max(support[chunk, claim] for chunk in chunks) for claim in claims] for claims, chunks in cases)
    return np.array([np.mean(own or [0]) for own in best])
