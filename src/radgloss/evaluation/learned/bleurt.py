"""BLEURT-20 and ClinicalBLEURT. Their network is RemBERT, so transformers runs them without further packages."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from sentencepiece import SentencePieceProcessor
from transformers import RemBertConfig, RemBertForSequenceClassification

from radgloss.evaluation.learned.backends import Backend, length_batches, loading
from radgloss.progress import track

_MOST_TOKENS = 512
_SHAPE = (
    "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size hidden_act "
    "max_position_embeddings type_vocab_size layer_norm_eps"
)


def _load(model: str) -> tuple[Any, Any]:
    patterns = ["config.json", "spm.model", "model.safetensors", "pytorch_model.bin"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns))
    settings = json.loads((folder / "config.json").read_bytes())
    shape = {name: settings[name] for name in _SHAPE.split() if name in settings}
    network = RemBertForSequenceClassification(
        RemBertConfig(**shape, input_embedding_size=settings["embedding_size"], num_labels=1)
    )
    if (folder / "model.safetensors").exists():
        weights = load_file(folder / "model.safetensors")
    else:
        weights = torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    renamed = {
        name.replace("bleurt.", "rembert.").replace("embedding_projection", "embedding_hidden_mapping_in"): value
        for name, value in weights.items()
        if not name.endswith("_ids")
    }
    network.load_state_dict(renamed)
    return network, SentencePieceProcessor(model_file=str(folder / "spm.model"))


def _joined(first: list[int], second: list[int], start: int, separator: int) -> tuple[list[int], list[int]]:
    """Token and segment numbers. The longer text is cut first."""
    room = _MOST_TOKENS - 3
    second = second[: max(room // 2, room - len(first))]
    first = first[: room - len(second)]
    return [start, *first, separator, *second, separator], [0] * (len(first) + 2) + [1] * (len(second) + 1)


def bleurt(predicted: Sequence[str], references: Sequence[str], model: str, backend: Backend) -> np.ndarray:
    """The raw output, with the reference first. An empty text scores 0, and two score 1."""
    with loading(model):
        network, tokenizer = _load(model)
    network = backend.prepare(network)
    marks = tokenizer.piece_to_id("[CLS]"), tokenizer.piece_to_id("[SEP]")
    pairs = list(zip(tokenizer.encode(list(references)), tokenizer.encode(list(predicted)), strict=True))
    scores = np.array([float(not any(pair)) for pair in pairs])
    rows = np.flatnonzero([all(pair) for pair in pairs])
    joined = [_joined(*pairs[row], *marks) for row in rows]
    batches = length_batches([tokens for tokens, _ in joined])
    with backend.running():
        for batch in track(batches, "BLEURT", len(batches)):
            inputs, segments = (
                backend.inputs([joined[at][0] for at in batch]),
                backend.padded([joined[at][1] for at in batch]),
            )
            scores[rows[batch]] = network(**inputs, token_type_ids=segments).logits[:, 0].float().cpu().numpy()
    return scores
