"""The compact decoder and the language models, each from its inputs to its captions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from radgloss.captions.decoding import END, Guide, decode
from radgloss.captions.evidence import WordTable
from radgloss.captions.prefix import Tokenizer, arrange, prompt_text
from radgloss.captions.subwords import SubwordGuide, Subwords, SubwordTree
from radgloss.engines.graphs import Engine
from radgloss.models.config import Decoding
from radgloss.models.folder import ModelFolder
from radgloss.networks.specs import LanguageSpec
from radgloss.ontology.words import sentence, whole_sentences

SUBWORDS = "captioner/pieces.json"


@dataclass(frozen=True)
class DecoderInputs:
    """What a decoder may read, one row an image."""

    embedding: np.ndarray
    tokens: np.ndarray
    objects: np.ndarray | None
    prompt: str | None
    seeds: Sequence[int]
    pictures: Sequence[np.ndarray] = ()
    attributes: Sequence[Mapping[str, Sequence[str]]] = ()
    concepts: Sequence[Sequence[str]] = ()
    similar: Sequence[Sequence[str]] = ()  # captions of the nearest training images


class Writer(Protocol):
    def write(self, inputs: DecoderInputs, guide: Guide | None, decoding: Decoding, count: int) -> list[list[str]]:
        """For each image, `count` captions or fewer, best first."""


def _caption(words: Sequence[str], numbers: Sequence[int], cut_short: bool) -> str:
    caption = sentence([words[number] for number in numbers])
    return whole_sentences(caption[:-1], cut_short) if cut_short else caption


class CompactInputs:
    """The compact decoder's second input: concepts, words of similar captions, and whether there is an image."""

    def __init__(self, cuis: Sequence[str], table: WordTable, reads_similar: bool) -> None:
        self._column, self._table = {cui: column for column, cui in enumerate(cuis)}, table
        self.width = len(cuis) + len(table.number) * reads_similar + 1

    def __call__(self, concepts: Sequence[Sequence[str]], similar: Sequence[Sequence[str]]) -> np.ndarray:
        inputs = np.zeros((len(concepts), self.width), np.float32)
        inputs[:, -1] = 1
        for row, cuis, captions in zip(inputs, concepts, similar, strict=True):
            row[[self._column[cui] for cui in cuis if cui in self._column]] = 1
            for caption in captions:
                row[len(self._column) :][self._table.numbers(caption)] += 1 / len(captions)
        return inputs


class CompactWriter:
    def __init__(self, inputs: CompactInputs, words: Sequence[str], engine: Engine) -> None:
        self._inputs, self._words = inputs, words
        self._context_graph, self._step_graph = engine.graph("captioner/context"), engine.graph("captioner/step")

    def _step(self, state: np.ndarray, previous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = self._step_graph(state=state, previous=previous)
        return outputs["log_probabilities"], outputs["next_state"]

    def write(self, inputs: DecoderInputs, guide: Guide | None, decoding: Decoding, count: int) -> list[list[str]]:
        state = self._context_graph(embedding=inputs.embedding, concepts=self._inputs(inputs.concepts, inputs.similar))
        found = decode(self._step, state["state"], guide, decoding, decoding.max_words + 1, inputs.seeds, count)
        return [[_caption(self._words, run, len(run) > decoding.max_words) for run in own] for own in found]


class LanguageNetwork(Protocol):
    is_causal: bool

    def begin(self, inputs: Mapping[str, np.ndarray]) -> Any: ...

    def step(self, state: Any, previous: np.ndarray) -> tuple[np.ndarray, Any]: ...


class LanguageWriter:
    def __init__(self, spec: LanguageSpec, folder: ModelFolder, words: Sequence[str], network: LanguageNetwork) -> None:
        self._spec, self._names, self._words, self._network = spec, folder.config.names, words, network
        self._subwords = Subwords.model_validate_json(folder.file(SUBWORDS).read_bytes())
        self._tree, self._tokenizer = SubwordTree(self._subwords), Tokenizer(folder.path / "captioner")
        self._capitals = {word.lower(): word for word in words if word != word.lower()}

    def _one_sentence_step(self, state: Any, previous: np.ndarray) -> tuple[np.ndarray, Any]:
        scores, state = self._network.step(state, previous)
        scores[:, END] = np.logaddexp(scores[:, END], scores[:, self._subwords.full_stop])
        return scores, state

    def _text(self, tokens: list[int]) -> str:
        text = self._tokenizer.decode([self._subwords.vocabulary[token] for token in tokens])
        return whole_sentences(text, len(tokens) == self._spec.most_tokens, self._capitals)

    def write(self, inputs: DecoderInputs, guide: Guide | None, decoding: Decoding, count: int) -> list[list[str]]:
        spec, network = self._spec, self._network
        prompt = spec.prompt if inputs.prompt is None else inputs.prompt
        texts = [
            self._tokenizer.encode(prompt_text(prompt, [self._names.get(cui, cui) for cui in cuis], similar))
            for cuis, similar in zip(inputs.concepts, inputs.similar, strict=True)
        ]
        state = network.begin(arrange(spec, inputs.tokens, inputs.objects, texts, network.is_causal))
        for lead in range(len(self._subwords.opening) - 1):
            state = network.step(state, np.full(len(state), len(self._subwords.vocabulary) + lead))[1]
        if guide is None:
            found = decode(network.step, state, None, decoding, spec.most_tokens, inputs.seeds, count)
            return [list(map(self._text, own)) for own in found]
        guide = SubwordGuide(self._tree, guide)
        found = decode(self._one_sentence_step, state, guide, decoding, spec.most_tokens, inputs.seeds, count)
        return [
            [_caption(self._words, self._tree.words(run), len(run) >= spec.most_tokens) for run in own] for own in found
        ]
