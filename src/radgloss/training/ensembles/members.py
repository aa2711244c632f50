"""An ensemble's members: the branches of a model, or a file of probabilities."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from radgloss.cases.sources import Source
from radgloss.datasets.examples import Example
from radgloss.datasets.probabilities import SUFFIXES, Probabilities, read_probabilities
from radgloss.errors import InputError, counted
from radgloss.heads.base import Vote
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.rules import Truth, fit_rule
from radgloss.heads.selection import Rule
from radgloss.inference.branch import Branch
from radgloss.inference.model import Model, load
from radgloss.storage.files import PathLike
from radgloss.threads import batched
from radgloss.training.ensembles.search import Scored
from radgloss.training.features import FeatureStore, disk_array


def _on_disk(values: np.ndarray) -> np.ndarray:
    (stored := disk_array(values.shape, np.float32))[:] = values
    return stored


def _vote(branch: Branch, images: Sequence[Source]) -> Vote[ConceptHead]:
    """Training left its images' features in the cache, so for those only the heads run."""
    checksum = branch.folder.config.checksums[f"{branch.config.encoder_folder}/encoder.onnx"]
    features = FeatureStore(branch.encoder, branch.config.encoder, checksum).features(images)["features"]
    votes = [branch.read(part).votes_of(ConceptHead)[0] for part in batched(features[:, None], 1024)]
    return Vote(votes[0].head, np.concatenate([vote.scores for vote in votes]))


@dataclass
class ModelMember:
    """One branch, or several that are averaged, such as a recipe's folds."""

    branches: list[Branch]

    @property
    def head(self) -> ConceptHead | None:
        return next((head for head in self.branches[0].heads if isinstance(head, ConceptHead)), None)

    def scored(self, examples: Sequence[Example]) -> Scored:
        if missing := [example.id for example in examples if not example.source]:
            folder = self.branches[0].folder.path
            raise InputError(f"{folder}: needs the images of {counted(missing, 'id')}; name their folder with --images")
        images = [example.image for example in examples]
        cuis, scores, rule = ConceptHead.averaged([_vote(branch, images) for branch in self.branches])
        return cuis, _on_disk(scores), rule


@dataclass
class FileMember:
    """It has no rule of its own, so it gets the best global threshold on the first examples that it is asked for."""

    label: str
    table: Probabilities
    rule: Rule | None = None

    def scored(self, examples: Sequence[Example]) -> Scored:
        rows, cuis = self.table.rows_of([example.id for example in examples]), self.table.cuis
        if missing := [example.id for example, row in zip(examples, rows, strict=True) if row < 0]:
            raise InputError(f"{self.label}: has no row for {counted(missing, 'image')}")
        scores = _on_disk(self.table.values[rows])
        self.rule = self.rule or fit_rule("global", scores, Truth.of(examples, cuis), cuis)
        return cuis, scores, self.rule

    def has_seen(self, examples: Sequence[Example]) -> np.ndarray:
        rows = self.table.rows_of([example.id for example in examples])
        return (rows >= 0) & (False if self.table.seen is None else self.table.seen[rows].astype(bool))


type Member = ModelMember | FileMember


def free_name(wanted: str, taken: Collection[str]) -> str:
    name = re.sub(r"[^\w-]", "_", wanted).strip("-") or "model"
    while name in (*taken, "captioner", "checkpoints"):
        name += "_"
    return name


def members_of(model: Model) -> list[tuple[str, ModelMember]]:
    grouped: dict[str, list[Branch]] = {}
    for name, branch in model.branches.items():
        heads = branch.config.heads_of(ConceptHead)
        grouped.setdefault(heads[0].member or name if heads else name, []).append(branch)
    alone = model.folder.path.resolve().name if len(grouped) == 1 else None
    return [(alone or name, ModelMember(own)) for name, own in grouped.items()]


def open_members(given: Sequence[PathLike]) -> dict[str, Member]:
    """One model's files are joined by commas."""
    members: dict[str, Member] = {}
    for text in (os.fspath(each) for each in given):
        named: Sequence[tuple[str, Member]]
        if text.lower().endswith(SUFFIXES) and not os.path.isdir(text):
            table = read_probabilities(files := list(map(Path, [text] if os.path.exists(text) else text.split(","))))
            named = [(files[-1].stem, FileMember(text, replace(table, values=_on_disk(table.values))))]
        else:
            named = members_of(load(text))
        for name, member in named:
            members[free_name(name, members)] = member
    return members
