"""`radgloss ensemble`: tries every combination of models on valid, and keeps the best as one model folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from radgloss.datasets.examples import Example
from radgloss.datasets.layouts import read_corpus
from radgloss.errors import InputError, UsageError
from radgloss.heads.calibration import platt_scaling
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.rules import Truth, fit_rule
from radgloss.heads.selection import Combination, Members, Method, Rule
from radgloss.heads.taught import TaughtHead
from radgloss.inference.branch import Branch
from radgloss.inference.model import Model, load
from radgloss.models.config import MODEL_FORMAT, ModelConfig
from radgloss.models.folder import copy_files, new_model, seal
from radgloss.progress import log
from radgloss.storage.files import PathLike, workspace
from radgloss.training.card import write_card
from radgloss.training.features import FeatureStore
from radgloss.training.splits import tests_of, training_splits, unseen, usable

MOST_MEMBERS = 10
METHODS: tuple[Method, ...] = ("union", "mean", "vote")


@dataclass(frozen=True)
class Candidate:
    """Some of the models, one way to combine them, and its scores on valid."""

    members: tuple[str, ...]
    combination: Combination
    f1: float
    micro_f1: float

    @property
    def how(self) -> Method:
        return self.combination.method

    @property
    def label(self) -> str:
        return self.how if len(self.members) > 1 else "alone"


def _branches(models: Sequence[Model]) -> dict[str, Branch]:
    branches: dict[str, Branch] = {}
    for model in models:
        for own, branch in model.branches.items():
            name = model.folder.path.resolve().name if len(model.branches) == 1 else own
            name = re.sub(r"[^\w-]", "_", name).strip("-") or "model"
            while name in branches or name == "captioner":
                name += "_"
            branches[name] = branch
    return branches


def _concepts(branch: Branch, valid: Sequence[Example]) -> tuple[list[str], np.ndarray, Rule]:
    """Training left these images' features in the cache, so only the heads run."""
    checksum = branch.folder.config.checksums[f"{branch.config.name}/encoder.onnx"]
    features = FeatureStore(branch.encoder, branch.config.encoder, checksum).features([each.image for each in valid])
    head, scores, _ = branch.read(list(features["features"][:, None])).votes_of(ConceptHead)[0]
    return head.labels, scores, head.rule


def _search(
    voters: dict[str, Branch], valid: list[Example], methods: Sequence[Method], keep_all: bool
) -> list[Candidate]:
    votes, candidates = {name: _concepts(branch, valid) for name, branch in voters.items()}, []
    for size in [len(voters)] if keep_all else range(1, len(voters) + 1):
        for names in combinations(voters, size):
            truth = Truth.of(valid, (members := Members([votes[name] for name in names])).cuis)
            for how in (Combination(method=method) for method in (methods if size > 1 else METHODS[:1])):
                if how.method == "mean":  # the expected-F1 rule needs true probabilities
                    calibration = platt_scaling(members.mean_logits, truth.matrix)
                    rule = fit_rule("expected-f1", calibration.probabilities(members.mean_logits), truth, members.cuis)
                    how = Combination(method="mean", rule=rule, calibration=calibration)
                chosen = members.combined(how)[1]
                candidates.append(Candidate(names, how, truth.f1(chosen), truth.micro_f1(chosen)))
    return sorted(candidates, key=lambda candidate: -candidate.f1)


def _assemble(folder: Path, branches: dict[str, Branch], best: Candidate) -> None:
    """The first model that has a captioner gives it. Its branch comes along, if only for that."""
    writers = ((name, each.folder.config.captioner) for name, each in branches.items())
    writer, captioner = next(
        ((name, own) for name, own in writers if own and own.branch == branches[name].config.name), ("", None)
    )
    kept = {name: branch for name, branch in branches.items() if name in (*best.members, writer)}
    known = {cui for name in best.members for head in kept[name].config.heads_of(ConceptHead) for cui in head.labels}
    configs, names = [], dict[str, str]()
    for name, branch in kept.items():
        copy_files(branch.folder, branch.config.name, folder / name)
        heads = [head for head in branch.config.heads if not (isinstance(head, TaughtHead) and head.name in known)]
        known |= {head.name for head in heads}
        configs.append(branch.config.model_copy(update={"name": name, "heads": heads, "votes": name in best.members}))
        names |= branch.folder.config.names
    if captioner:
        copy_files(kept[writer].folder, "captioner", folder / "captioner")
    config = ModelConfig(
        name="ensemble",
        branches=configs,
        combination=best.combination,
        names=names,
        captioner=captioner and captioner.model_copy(update={"branch": writer}),
        borrows_domain_check=any(branch.folder.config.borrows_domain_check for branch in kept.values()),
    )
    seal(folder, config)


def ensemble(
    models: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    methods: Sequence[Method] = METHODS,
    *,
    keep_all: bool = False,
    overwrite: bool = False,
) -> list[Candidate]:
    """Combines models into one.

    Args:
        models: Model folders, or "starter".
        data: The corpus whose valid split picks the combination. Images that a model was fitted on are left out.
        out: The model folder to write.
        methods: Which of "union", "mean" and "vote" to try.
        keep_all: Uses every model, with no search over subsets.
        overwrite: Replaces a model that is already at `out`.

    Returns:
        Every combination that was tried, best first.

    Raises:
        RadglossError: Too few or too many models have concepts, no valid image can be used, or `out` is taken.
    """
    MODEL_FORMAT.check_destination(destination := Path(out), overwrite)
    branches, fitted_on = _branches(loaded := [load(model) for model in models]), set[int]()
    for model in loaded:
        if model.folder.path.resolve().is_relative_to(destination.resolve()):
            raise UsageError(f"{out}: is one of the models; choose another output")
        if not (own := model.folder.fitted_on()):
            log.warning("%s: does not record its training images, so be sure that none is in valid", model.folder.path)
        fitted_on |= own
    voters = {
        name: each for name, each in branches.items() if any(isinstance(head, ConceptHead) for head in each.heads)
    }
    if not 1 <= len(voters) <= MOST_MEMBERS:
        raise UsageError(f"an ensemble takes 1 to {MOST_MEMBERS} models that have concepts, not {len(voters)}")
    corpus = read_corpus(data)
    listed = usable(corpus.splits.get("valid", [])) or training_splits([corpus]).valid
    if not (labelled := [example for example in listed if example.cuis is not None]):
        raise InputError(f"{data}: its valid split has no concepts")
    if len(valid := unseen(labelled, fitted_on)) < len(labelled) / 4:
        raise InputError(f"{data}: a model was trained on most of its valid images, so they cannot choose among them")
    ranking = _search(voters, valid, methods, keep_all)
    with workspace(destination), new_model(destination) as folder:
        _assemble(folder, branches, ranking[0])
        about, terms = (
            f"The {ranking[0].how} of {', '.join(ranking[0].members)}",
            "The terms on each member's card apply to this model.",
        )
        write_card(load(folder), tests_of([corpus], fitted_on), valid, (), about, terms)
    return ranking
