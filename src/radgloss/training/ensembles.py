"""`radgloss ensemble`: tries every combination of models on valid, and keeps the best as one model folder."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from radgloss.corpus.examples import Example
from radgloss.corpus.layouts import read_corpus
from radgloss.errors import InputError, UsageError
from radgloss.files import PathLike, atomic_folder
from radgloss.runtime.choice import Vocabulary, choose, combine
from radgloss.runtime.config import BranchConfig, Combination, ModelConfig, Rule, TaughtConcept
from radgloss.runtime.folder import check_destination, seal
from radgloss.runtime.model import Model, load
from radgloss.training.card import write_card
from radgloss.training.features import FeatureStore
from radgloss.training.rules import Truth, fit_rule
from radgloss.training.splits import training_splits, usable
from radgloss.training.targets import Labels

MOST_MEMBERS = 10
METHODS: tuple[Combination, ...] = ("union", "mean", "vote")


@dataclass(frozen=True)
class Candidate:
    members: tuple[str, ...]
    how: Combination
    f1: float
    micro_f1: float
    mean_rule: Rule | None

    @property
    def label(self) -> str:
        return self.how if len(self.members) > 1 else "alone"


@dataclass(frozen=True)
class _Member:
    name: str
    model: Model
    branch: BranchConfig

    @property
    def writes_captions(self) -> bool:
        captioner = self.model.config.captioner
        return captioner is not None and captioner.branch == self.branch.name

    def scores(self, valid: Sequence[Example]) -> np.ndarray:
        """Training left these images' features in the cache, so only the heads run."""
        branch, checksum = (
            self.model.branches[self.branch.name],
            self.model.config.checksums[f"{self.branch.name}/encoder.onnx"],
        )
        features = FeatureStore(branch.encoder, self.branch.encoder, checksum).features(
            [example.image for example in valid]
        )
        return branch.read_features(features["features"]).scores


def _members(models: Sequence[Model]) -> list[_Member]:
    members: dict[str, _Member] = {}
    for model in models:
        for branch in model.config.branches:
            name = model.folder.path.resolve().name if len(model.config.branches) == 1 else branch.name
            name = (
                "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in name).strip("-") or "model"
            )
            while name in members or name == "captioner":
                name += "_"
            members[name] = _Member(name, model, branch)
    return list(members.values())


def _search(
    members: list[_Member], valid: list[Example], methods: Sequence[Combination], keep_all: bool
) -> list[Candidate]:
    vocabulary = Vocabulary([member.branch.cuis for member in members])
    truth = Truth.of(Labels(vocabulary.cuis, (example.cuis for example in valid)))
    scores, choices = [], []
    for number, member in enumerate(members):
        own = member.scores(valid)
        scores.append(vocabulary.spread(number, own))
        choices.append(vocabulary.spread(number, choose(own, member.branch.rule, member.branch.cuis)))
    candidates = []
    for size in [len(members)] if keep_all else range(1, len(members) + 1):
        for picked in combinations(range(len(members)), size):
            own_scores, own_choices = [scores[at] for at in picked], [choices[at] for at in picked]
            for how in methods if size > 1 else ("union",):
                rule = (
                    fit_rule("expected-f1", np.mean(own_scores, 0), truth, vocabulary.cuis) if how == "mean" else None
                )
                chosen = combine(own_scores, own_choices, how, rule, vocabulary.cuis)[1]
                names = tuple(members[at].name for at in picked)
                candidates.append(Candidate(names, how, truth.f1(chosen), truth.micro_f1(chosen), rule))
    return sorted(candidates, key=lambda candidate: -candidate.f1)


def _assemble(folder: Path, members: list[_Member], best: Candidate) -> None:
    """The first model that has a captioner gives it. Its branch comes along, if only for that."""
    speaker = next((each for each in members if each.writes_captions), None)
    kept = [member for member in members if member.name in best.members or member is speaker]
    captioner = None
    taught: dict[str, TaughtConcept] = {}
    names: dict[str, str] = {}
    for member in kept:
        shutil.copytree(
            member.model.folder.path / member.branch.name, folder / member.name, copy_function=shutil.copyfile
        )
        names |= member.model.config.names
        own = (concept for concept in member.model.config.taught if concept.branch == member.branch.name)
        taught |= {concept.cui: concept.model_copy(update={"branch": member.name}) for concept in own}
    if speaker and speaker.model.config.captioner:
        shutil.copytree(speaker.model.folder.path / "captioner", folder / "captioner", copy_function=shutil.copyfile)
        captioner = speaker.model.config.captioner.model_copy(update={"branch": speaker.name})
    branches = [each.branch.model_copy(update={"name": each.name, "votes": each.name in best.members}) for each in kept]
    learned = {cui for branch in branches if branch.votes for cui in branch.cuis}
    added = [concept for cui, concept in taught.items() if cui not in learned]
    parts = {"combine": best.how, "mean_rule": best.mean_rule, "names": names, "captioner": captioner, "taught": added}
    seal(folder, ModelConfig.model_validate({"name": "ensemble", "branches": branches, **parts}))


def ensemble(
    models: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    methods: Sequence[Combination] = METHODS,
    *,
    keep_all: bool = False,
    overwrite: bool = False,
) -> list[Candidate]:
    """Returns every combination that was tried, best first. `keep_all` skips the search over members."""
    destination = Path(out)
    check_destination(destination, overwrite)
    members = _members([load(model) for model in models])
    if any(member.model.folder.path.resolve().is_relative_to(destination.resolve()) for member in members):
        raise UsageError(f"{out}: is one of the models; choose another output")
    voters = [member for member in members if member.branch.cuis]
    if not 1 <= len(voters) <= MOST_MEMBERS:
        raise UsageError(f"an ensemble takes 1 to {MOST_MEMBERS} models that have concepts, not {len(voters)}")
    corpus = read_corpus(data)
    valid = usable(corpus.splits.get("valid", [])) or training_splits(corpus).valid
    if not (labelled := [example for example in valid if example.cuis is not None]):
        raise InputError(f"{data}: its valid split has no concepts")
    ranking = _search(voters, labelled, methods, keep_all)
    with atomic_folder(destination) as folder:
        _assemble(folder, members, ranking[0])
        about = f"The {ranking[0].how} of {', '.join(ranking[0].members)}"
        write_card(folder, corpus, valid, [], (), about, "The terms on each member's card apply to this model.")
    return ranking
