"""A model's captioner: gathers what its decoder reads, and steers or grounds it by the word evidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from radgloss.corpus.words import tokens
from radgloss.errors import UsageError, require_extra
from radgloss.networks.specs import Settings
from radgloss.runtime.bart import ExportedBart
from radgloss.runtime.branch import Reading, probabilities
from radgloss.runtime.evidence import EvidenceGuide, Lexicon, WordTable
from radgloss.runtime.folder import ModelFolder
from radgloss.runtime.graphs import Engine, OnnxEngine
from radgloss.runtime.objects import Detected, ObjectSource, VinVL
from radgloss.runtime.options import Options
from radgloss.runtime.structures import Structures
from radgloss.runtime.writers import CompactInputs, CompactWriter, Cues, LanguageNetwork, LanguageWriter, Writer

if TYPE_CHECKING:
    from radgloss.neighbours.recall import Recall

LEXICON = "captioner/lexicon.json"
STORED_CAPTIONS, STORED_EMBEDDINGS = "captioner/captions.json", "captioner/embeddings.npy"
_LIKELY = 0.05


class StoredCaptions(Settings):
    captions: list[str]
    groups: list[int]


class Captioner:
    def __init__(self, folder: ModelFolder, engine: Engine) -> None:
        assert folder.config.captioner
        self.config, self._folder, self._engine = folder.config.captioner, folder, engine
        lexicon = Lexicon.model_validate_json(folder.file(LEXICON).read_bytes())
        self._words, self._table = lexicon.words, WordTable(lexicon)
        self._structures = Structures(list(self._table.number))
        branch = next(each for each in folder.config.branches if each.name == self.config.branch)
        self._cuis = branch.cuis if self.config.concepts else []
        self._vinvl: dict[tuple[str, ...], VinVL] = {}
        self._writer = self._load_writer()
        self._recall = self._load_recall() if self.config.neighbours else None

    def _load_writer(self) -> Writer:
        config, engine = self.config, self._engine
        if config.language is None:
            return CompactWriter(CompactInputs(self._cuis, self._table, config.neighbours > 0), self._words, engine)
        network: LanguageNetwork
        if config.exported_layers and isinstance(engine, OnnxEngine):
            network = ExportedBart(engine, config.exported_layers)
        else:
            require_extra("train", f"Captioning with {config.language.name}", "torch", "transformers")
            from radgloss.runtime.torch_language import TorchLanguage

            network = TorchLanguage(self._folder, engine.device, engine.exact)
        return LanguageWriter(config.language, self._folder, self._words, network)

    def _load_recall(self) -> Recall:
        from radgloss.neighbours.recall import Recall

        stored = StoredCaptions.model_validate_json(self._folder.file(STORED_CAPTIONS).read_bytes())
        return Recall(np.load(self._folder.file(STORED_EMBEDDINGS), allow_pickle=False), stored.captions, stored.groups)

    @cached_property
    def _detected(self) -> Detected:
        assert self.config.language and self.config.language.objects
        graph = OnnxEngine(self._folder, self._engine.exact).graph("captioner/detector", ["objects"], True)
        return Detected(self.config.language.objects, graph)

    def object_source(self, files: tuple[str, ...]) -> ObjectSource | None:
        spec = self.config.language.objects if self.config.language else None
        if bool(files) != self.config.needs_object_files:
            advice = "takes no --objects" if files else "was trained on VinVL's features; give them with --objects"
            raise UsageError(f"{self._folder.path}: this model {advice}")
        if spec and files and files not in self._vinvl:
            self._vinvl[files] = VinVL(spec, files)
        return None if spec is None else self._vinvl[files] if files else self._detected

    def check(self, options: Options) -> None:
        self.object_source(options.objects)
        if options.focus and options.focus not in self._cuis:
            cause = f"does not know {options.focus}" if self._cuis else "reads no concepts, so it takes no --focus"
            raise UsageError(f"{self._folder.path}: its captioner {cause}")
        if options.prompt is not None and self.config.language is None:
            raise UsageError(f"{self._folder.path}: its captioner is not a language model, so it takes no --prompt")
        if options.decoding not in (None, "beam") and options.captions == "grounded":
            raise UsageError("grounded captions are always found by beam search; add --captions free")

    def likely_words(self, word_logits: np.ndarray) -> dict[str, float]:
        evidence, words = probabilities(word_logits, self.config.calibration), self._table.evidence_word
        likely = (evidence >= _LIKELY) & ~(self._table.is_function | self._table.is_verb)[words]
        return {self._words[word]: float(chance) for word, chance in zip(words[likely], evidence[likely], strict=True)}

    def _words_of(self, cui: str | None) -> list[int]:
        name, table = self._folder.config.names.get(cui or "", ""), self._table
        numbers = (table.number[word] for word in tokens(name) if word in table.number)
        return [number for number in numbers if not table.is_neutral[number]]

    def write(
        self,
        reading: Reading,
        concepts: Sequence[Sequence[str]],
        modalities: Sequence[str | None],
        objects: np.ndarray | None,
        seeds: Sequence[int],
        options: Options,
    ) -> list[str]:
        """One caption an image. A steered one agrees with its modality and the concepts that are shown beside it."""
        config, grounded, guide = self.config, options.captions == "grounded", None
        evidence, favoured = probabilities(reading.word_logits, config.calibration), self._words_of(options.focus)
        if grounded or options.focus or config.decoding.steer or config.language is None:
            guide = EvidenceGuide(self._table, config, evidence, modalities, grounded, favoured)
        known = set(self._cuis)
        read = [[cui for cui in dict.fromkeys([options.focus or "", *own]) if cui in known] for own in concepts]
        similar = self._recall.captions_near(reading.embedding, config.neighbours) if self._recall else [[]] * len(read)
        cues = Cues(reading.embedding, reading.tokens, objects, read, similar, options.prompt, seeds)
        method = "beam" if grounded else options.decoding or config.decoding.method
        captions = self._writer.write(cues, guide, config.decoding.model_copy(update={"method": method}))
        if not grounded:
            return captions
        pairs, bar = zip(captions, self._table.by_use(evidence)[:, 0], strict=True), config.grounding.structure_bar
        return [self._structures.added_to(caption, chance, bar, favoured) for caption, chance in pairs]
