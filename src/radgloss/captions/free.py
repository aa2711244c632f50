"""Free captions: gathers what a model's decoder reads, and steers it by the word evidence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from radgloss.captions.bart import ExportedBart
from radgloss.captions.evidence import EvidenceGuide, Lexicon, WordTable
from radgloss.captions.objects import Detected, ObjectSource, VinVL
from radgloss.captions.retrieved import CaptionStore, StoredCaptions
from radgloss.captions.writers import (
    CompactInputs,
    CompactWriter,
    DecoderInputs,
    LanguageNetwork,
    LanguageWriter,
    Writer,
)
from radgloss.engines.graphs import Engine, OnnxEngine
from radgloss.errors import UsageError, require_extra
from radgloss.heads.concepts import ConceptHead
from radgloss.models.folder import ModelFolder
from radgloss.models.options import Options
from radgloss.ontology.concepts import DICOM_MODALITIES, modality_of
from radgloss.ontology.words import tokens
from radgloss.schema import LISTED_ATTRIBUTES, Description

LEXICON = "captioner/lexicon.json"
STORED_CAPTIONS, STORED_EMBEDDINGS = "captioner/captions.json", "captioner/embeddings.npy"


def _modality(description: Description) -> str | None:
    """A header's code stands for a modality that has no CUI, so that the caption names none."""
    if code := description.encoding.header.modality if description.encoding else None:
        return DICOM_MODALITIES.get(code, code)
    return modality_of(concept.cui for concept in description.concepts)


class Captioner:
    def __init__(self, folder: ModelFolder, engine: Engine) -> None:
        assert folder.config.captioner
        self.config, self._folder, self._engine = folder.config.captioner, folder, engine
        lexicon = Lexicon.model_validate_json(folder.file(LEXICON).read_bytes())
        self._words, self._table = lexicon.words, WordTable(lexicon)
        branch = next(each for each in folder.config.branches if each.name == self.config.branch)
        self._cuis = [cui for head in branch.heads_of(ConceptHead) for cui in head.labels if self.config.concepts]
        self._vinvl: dict[tuple[str, ...], VinVL] = {}

    @cached_property
    def _writer(self) -> Writer:
        config, engine = self.config, self._engine
        if spec := config.vision_language:
            require_extra("train", f"Captioning with {spec.name}", "torch", "transformers", "peft")
            from radgloss.captions.vision_language import VisionLanguageWriter

            return VisionLanguageWriter(spec, self._folder, engine.device, engine.exact)
        if config.language is None:
            return CompactWriter(CompactInputs(self._cuis, self._table, config.neighbours > 0), self._words, engine)
        network: LanguageNetwork
        if config.exported_layers and isinstance(engine, OnnxEngine):
            network = ExportedBart(engine, config.exported_layers)
        else:
            require_extra("train", f"Captioning with {config.language.name}", "torch", "transformers")
            from radgloss.captions.torch_language import TorchLanguage

            network = TorchLanguage(self._folder, engine.device, engine.exact)
        return LanguageWriter(config.language, self._folder, self._words, network)

    @cached_property
    def _store(self) -> CaptionStore:
        stored = StoredCaptions.model_validate_json(self._folder.file(STORED_CAPTIONS).read_bytes())
        return CaptionStore(np.load(self._folder.file(STORED_EMBEDDINGS), allow_pickle=False), stored)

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
        if options.prompt is not None and self.config.kind == "compact":
            raise UsageError(f"{self._folder.path}: its captioner is not a language model, so it takes no --prompt")
        assert self._writer  # loads it once, before the threads start

    def _words_of(self, cui: str | None) -> list[int]:
        name, table = self._folder.config.names.get(cui or "", ""), self._table
        numbers = (table.number[word] for word in tokens(name) if word in table.number)
        return [number for number in numbers if not table.is_neutral[number]]

    def write(
        self, descriptions: Sequence[Description], evidence: np.ndarray, inputs: DecoderInputs, options: Options
    ) -> list[list[str]]:
        """Each image's captions, best first. A steered one agrees with its modality and its concepts."""
        config, guide, known = self.config, None, set(self._cuis)
        if options.focus or config.decoding.steer or config.kind == "compact":
            modalities = list(map(_modality, descriptions))
            guide = EvidenceGuide(self._table, config.decoding, evidence, modalities, self._words_of(options.focus))
        shown = ([options.focus or "", *(concept.cui for concept in each.concepts)] for each in descriptions)
        concepts = [[cui for cui in dict.fromkeys(cuis) if cui in known] for cuis in shown]
        similar = (
            self._store.captions_near(inputs.embedding, config.neighbours)
            if config.neighbours
            else [[]] * len(concepts)
        )
        decoding = config.decoding.model_copy(update={"method": options.decoding or config.decoding.method})
        stated = [
            {name: each.values_of(name) for name in (*each.attributes, *LISTED_ATTRIBUTES)} for each in descriptions
        ]
        inputs = replace(inputs, concepts=concepts, similar=similar, attributes=stated)
        return [
            list(dict.fromkeys(own)) for own in self._writer.write(inputs, guide, decoding, options.candidates or 1)
        ]
