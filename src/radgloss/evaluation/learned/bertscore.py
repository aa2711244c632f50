"""BERTScore and MedBERTScore."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoModel, AutoTokenizer

from radgloss.errors import UsageError
from radgloss.evaluation.learned.backends import Backend, length_batches, loading
from radgloss.evaluation.overlap import both_empty
from radgloss.linking.linker import Entity
from radgloss.progress import track
from radgloss.threads import batched

# The layers that bert_score tuned for these models. Any other model uses its last.
_LAYERS = {
    "deberta-xlarge-mnli": 40,
    "deberta-large-mnli": 18,
    "roberta-large": 17,
    "roberta-base": 10,
    "bert-base-uncased": 9,
    "distilbert-base-uncased": 5,
}
_PAIRS_AT_ONCE = 1024


class _Text(NamedTuple):
    ids: list[int]
    spans: list[tuple[int, int]]
    counts: np.ndarray  # 0 for the special tokens, which may be matched but are not scored


class Matches:
    """Each token's best similarity in the other text. The variants differ only in how they weigh these."""

    def __init__(
        self, predicted: Sequence[str], references: Sequence[str], model: str, layer: int | None, backend: Backend
    ):
        self.predicted, self.references = ([text.strip() for text in side] for side in (predicted, references))
        self._backend = backend
        with loading(model):
            config = AutoConfig.from_pretrained(model)
            self.layer = layer or _LAYERS.get(model.rstrip("/").rpartition("/")[2], config.num_hidden_layers)
            if self.layer > config.num_hidden_layers:
                raise UsageError(f"it has {config.num_hidden_layers} layers, not {self.layer}")
            network = AutoModel.from_pretrained(model, num_hidden_layers=self.layer)
            self._network = backend.prepare(network.get_encoder() if config.is_encoder_decoder else network)
            tokenizer = AutoTokenizer.from_pretrained(model)
        self._padding = tokenizer.pad_token_id or 0
        texts = list(dict.fromkeys([*self.predicted, *self.references]))
        # DeBERTa's tokenizer declares no limit.
        limit = min(512, tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
        encoded = tokenizer(
            texts, truncation=True, max_length=limit, return_offsets_mapping=True, return_special_tokens_mask=True
        )
        fields = zip(encoded["input_ids"], encoded["offset_mapping"], encoded["special_tokens_mask"], strict=True)
        self._texts = {
            text: _Text(ids, spans, 1.0 - np.array(special))
            for text, (ids, spans, special) in zip(texts, fields, strict=True)
        }
        chunks = list(batched(zip(self.predicted, self.references, strict=True), _PAIRS_AT_ONCE))
        self._best = [pair for chunk in track(chunks, "BERTScore", len(chunks)) for pair in self._match(chunk)]

    def _match(self, pairs: list[tuple[str, str]]) -> list[tuple[np.ndarray, np.ndarray]]:
        texts = list(dict.fromkeys(text for pair in pairs if all(pair) for text in pair))
        rows = [self._texts[text].ids for text in texts]
        vectors: dict[str, Tensor] = {}
        with self._backend.running():
            for batch in length_batches(rows):
                states = self._network(
                    **self._backend.inputs([rows[at] for at in batch], self._padding)
                ).last_hidden_state
                states = functional.normalize(states.float(), dim=2).cpu()
                vectors |= {texts[at]: state[: len(rows[at])] for at, state in zip(batch, states, strict=True)}
        tables = (vectors[mine] @ vectors[theirs].T if mine and theirs else torch.zeros(1, 1) for mine, theirs in pairs)
        return [(table.amax(1).numpy(), table.amax(0).numpy()) for table in tables]

    def _scores(self, weigh: Callable[[str], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        def average(text: str, best: np.ndarray) -> float:
            weights = weigh(text) * self._texts[text].counts
            return float((weights * best).sum() / weights.sum()) if weights.any() else 0.0

        precision = np.array([average(text, best) for text, (best, _) in zip(self.predicted, self._best, strict=True)])
        recall = np.array([average(text, best) for text, (_, best) in zip(self.references, self._best, strict=True)])
        f1 = 2 * precision * recall / np.where(precision + recall == 0, 1, precision + recall)
        empty = both_empty(self.predicted, self.references)
        return np.where(empty, 1.0, f1), np.where(empty, 1.0, recall)

    def plain(self) -> tuple[np.ndarray, np.ndarray]:
        """F1 and recall, as are the next two."""
        return self._scores(lambda text: np.ones(1))

    def with_idf(self) -> tuple[np.ndarray, np.ndarray]:
        documents = Counter(token for text in self.references for token in set(self._texts[text].ids))
        total = len(self.references) + 1
        return self._scores(
            lambda text: np.array([math.log(total / (documents[token] + 1)) for token in self._texts[text].ids])
        )

    def with_entities(self, find: Callable[[Sequence[str]], list[list[Entity]]]) -> tuple[np.ndarray, np.ndarray]:
        entities = dict(zip(self._texts, find(list(self._texts)), strict=True))

        def weigh(text: str) -> np.ndarray:
            inside = (
                any(start < each.end and each.start < end for each in entities[text])
                for start, end in self._texts[text].spans
            )
            return 1.0 + np.fromiter(inside, bool)

        return self._scores(weigh)
