"""Encodings become descriptions: the heads decide, and a grounded caption is written from what they say."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from radgloss.captions.grounded import grounded_caption
from radgloss.engines.graphs import Engine, OnnxEngine
from radgloss.heads.attribute import AttributeHead
from radgloss.heads.base import Context, Head
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.domain import DomainHead
from radgloss.heads.header import header_of, stated_value
from radgloss.heads.kinds import HEAD_KINDS
from radgloss.heads.taught import TaughtHead
from radgloss.inference.branch import Branch, Reading
from radgloss.models.folder import ModelFolder, open_folder
from radgloss.models.options import Options
from radgloss.ontology.concepts import MODALITIES
from radgloss.schema import Description

_BORROWED = "the attributes and the caption come from the starter model"


def _modalities(heads: Sequence[Head]) -> set[str]:
    values = [head.labels for head in heads if isinstance(head, AttributeHead) and head.attribute == "modality"]
    cuis = [MODALITIES.keys() & head.labels for head in heads if isinstance(head, ConceptHead)]
    return set[str]().union(*values or cuis)


def _withhold_attributes(description: Description) -> None:
    """What the header of a true scan states still holds, as of a phantom or an empty slice."""
    header = header_of(description)
    kept = (name for name in description.attributes if header.is_scan and stated_value(header, name))
    description.attributes = {name: description.attributes[name] for name in kept}
    description.organs, description.flags, description.regions, description.conflicts = [], [], None, None


class Interpreter:
    def __init__(self, folder: ModelFolder, engine: Engine) -> None:
        self._config, self._exact = folder.config, engine.exact
        self.branches = {each.name: Branch(folder, each, engine) for each in folder.config.branches}
        self.heads = [head for branch in self.branches.values() for head in branch.heads]
        self.labels = [head.labels[0] for head in self._config.heads_of(TaughtHead) if head.is_attribute]
        concept_heads = (head for head in self.heads if isinstance(head, ConceptHead | TaughtHead))
        self.cuis = list(dict.fromkeys(cui for head in concept_heads for cui in head.labels if cui not in self.labels))
        self.context = Context(self._config.names, self._config.combination, _modalities(self.heads))
        self._has_attributes = bool(self._config.heads_of(AttributeHead))
        self.writes_captions = self._has_attributes or bool(self._config.captioner)

    @cached_property
    def starter(self) -> Branch:
        folder = open_folder()
        return Branch(folder, folder.config.branches[0], OnnxEngine(folder, self._exact))

    def borrows_attributes(self, options: Options) -> bool:
        return options.caption_kind == "grounded" and self.writes_captions and not self._has_attributes

    def branches_for(self, options: Options) -> list[Branch]:
        """Its own, then the starter's if it borrows from that."""
        borrows = self._config.borrows_domain_check or self.borrows_attributes(options)
        return [*self.branches.values(), *([self.starter] if borrows else [])]

    def attribute_heads(self, options: Options) -> list[AttributeHead]:
        config = self.starter.config if self.borrows_attributes(options) else self._config
        return list({head.attribute: head for head in config.heads_of(AttributeHead)[::-1]}.values())[::-1]

    def _findings(self, options: Options) -> set[str]:
        flags = [head.measures for head in self.attribute_heads(options) if head.attribute == "flags"]
        concepts = [head.findings for head in self.heads if isinstance(head, ConceptHead)]
        return {label for own in (*flags, *concepts) for label, measure in own.items() if measure.may_be_a_finding}

    def _borrow_attributes(self, reading: Reading, descriptions: Sequence[Description], force: bool) -> None:
        """The starter knows nothing of an image outside its own domain, whatever this model was trained on."""
        context = replace(self.context, modalities=_modalities(self.starter.heads), borrowed=True)
        verdicts = [Description(each.id, encoding=each.encoding) for each in descriptions]
        DomainHead.decide(reading.votes_of(DomainHead), verdicts, context)
        notes = [description.note for description in descriptions]
        AttributeHead.decide(reading.votes_of(AttributeHead), descriptions, context)
        for description, verdict, note in zip(descriptions, verdicts, notes, strict=True):
            if not (verdict.in_domain or force):
                description.note = note
                _withhold_attributes(description)
            if description.in_domain or force:
                description.add_note(_BORROWED)

    def _probabilities(self, readings: Sequence[Reading]) -> np.ndarray:
        """Cases x `cuis`, before the header or the attributes rule any out."""
        parts = [(vote.head.labels, vote.scores) for reading in readings for vote in reading.votes_of(TaughtHead)]
        if votes := [vote for reading in readings for vote in reading.votes_of(ConceptHead)]:
            parts.append(((members := ConceptHead.members(votes)).cuis, members.combined(self._config.combination)[0]))
        column = {cui: at for at, cui in enumerate(cui for cuis, _ in parts for cui in cuis)}
        return np.hstack([scores for _, scores in parts], dtype=np.float32)[:, [column[cui] for cui in self.cuis]]

    def interpret(self, descriptions: Sequence[Description], options: Options) -> dict[str, Reading]:
        """Fills in descriptions that have their encodings. Returns what each of its own branches read."""
        encodings = [each.encoding for each in descriptions if each.encoding]
        read = [
            branch.read([each.features[branch.fingerprint] for each in encodings])
            for branch in self.branches_for(options)
        ]
        own, borrowed = read[: len(self.branches)], read[len(self.branches) :]
        for kind in HEAD_KINDS:
            voters = borrowed if kind is DomainHead and self._config.borrows_domain_check else own
            if votes := [vote for reading in voters for vote in reading.votes_of(kind)]:
                kind.decide(votes, descriptions, self.context)
        if self.borrows_attributes(options):
            self._borrow_attributes(borrowed[0], descriptions, options.force)

        if options.probabilities:
            for description, probabilities in zip(descriptions, self._probabilities(own), strict=True):
                description.probabilities = probabilities
        embeddings = np.concatenate([reading.embedding for reading in own], 1)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12
        findings = self._findings(options)
        for description, encoding, embedding in zip(descriptions, encodings, embeddings, strict=True):
            description.embedding, description.flags = embedding, [*description.flags, *encoding.header.flags]
            if not (description.in_domain or options.force):
                _withhold_attributes(description)
                description.concepts, description.flags = [], list(encoding.header.flags)
            elif options.caption_kind == "grounded" and self.writes_captions:
                description.caption, description.grounded = grounded_caption(description, findings, options.focus), True
        return dict(zip(self.branches, own, strict=True))
