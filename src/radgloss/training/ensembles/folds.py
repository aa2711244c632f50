"""Trains several models in one run, by fold, seed and preset, and joins them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from radgloss.datasets.probabilities import Probabilities, write_probabilities
from radgloss.errors import InputError
from radgloss.heads.selection import Members, aligned
from radgloss.inference.model import load
from radgloss.models.folder import OUT_OF_FOLD, ModelFolder, new_model
from radgloss.progress import log
from radgloss.training.card import write_card
from radgloss.training.ensembles.assembly import assemble
from radgloss.training.ensembles.members import ModelMember, free_name
from radgloss.training.ensembles.search import RULES, Candidate, Scored, means, search
from radgloss.training.features import disk_array
from radgloss.training.job import Job
from radgloss.training.presets import Preset
from radgloss.training.splits import Splits, fold_numbers


@dataclass(frozen=True)
class _Part:
    name: str
    preset: Preset
    splits: Splits
    held: list[int]  # of the training images that have concepts, those that it leaves out


def _parts(name: str, preset: Preset, splits: Splits, numbers: np.ndarray, seeds: int) -> list[_Part]:
    """Only the first trains a captioner, since a model has one."""
    parts: list[_Part] = []
    has_concepts = np.array([example.cuis is not None for example in splits.train])
    for seed in range(preset.seed, preset.seed + seeds):
        for fold in range(max(1, numbers.max() + 1)):
            own = preset.model_copy(update={"seed": seed} | ({"captioner": None} if parts else {}))
            train = [example for example, number in zip(splits.train, numbers, strict=True) if number != fold]
            held = np.flatnonzero(numbers[has_concepts] == fold).tolist()
            parts.append(_Part(f"{name}-seed{seed}-fold{fold + 1}", own, replace(splits, train=train), held))
    return parts


def _member(folders: Sequence[ModelFolder]) -> ModelMember:
    return ModelMember([branch for folder in folders for branch in load(folder.path).branches.values()])


def _scored(member: ModelMember, parts: Sequence[_Part], splits: Splits, seeds: int) -> Scored:
    """Out of fold on train, where there are folds, and then by all its models on valid."""
    train, valid = ([each for each in own if each.cuis is not None] for own in (splits.train, splits.valid))
    cuis, on_valid, rule = member.scored(valid)
    scores = disk_array((len(train) * any(part.held for part in parts) + len(valid), len(cuis)), np.float32)
    scores[-len(valid) :] = on_valid
    for branch, part in zip(member.branches, parts, strict=True):
        if part.held:
            own, held, _ = ModelMember([branch]).scored([train[row] for row in part.held])
            scores[np.ix_(part.held, np.arange(len(cuis))[aligned([cuis, own])[1][1]])] += held / seeds
    return cuis, scores, rule


def train_several(job: Job, presets: Sequence[Preset], splits: Splits, folds: int, seeds: int, refit: bool) -> None:
    if not all(any(each.cuis is not None for each in own) for own in (splits.train, splits.valid)):
        raise InputError("folds, seeds and members are blended by their concepts, and train or valid has none")
    numbers = fold_numbers(splits.train, folds) if folds else np.full(len(splits.train), -1)
    parts: dict[str, list[_Part]] = {}
    for preset in presets:
        name = free_name(preset.name, parts)
        parts[name] = _parts(name, preset, splits, numbers, seeds)
    folders = {
        name: [job.fit_part(each.name, each.preset, each.splits, speaks=each is own[0]) for each in own]
        for name, own in parts.items()
    }
    examples = [each for each in [*splits.train * bool(folds), *splits.valid] if each.cuis is not None]
    scored: dict[str, Scored] = {}
    best: Candidate | None = None
    if job.processes.is_main:
        scored = {name: _scored(_member(folders[name]), parts[name], splits, seeds) for name in parts}
        several = len(scored) > 1
        ranking = search(scored, examples, ["mean"], False) if several else means(scored, [1], examples, RULES)
        best = max((each for each in ranking if each.how == "mean"), key=lambda each: each.f1)
        log.info("Concepts: primary F1 %.4f on %s", best.f1, "train, out of fold, and valid" if folds else "valid")
    best = job.processes.broadcast(best)
    assert best
    for name in dict.fromkeys([next(iter(parts)), *best.members]) if refit else ():  # the first has the captioner
        folders[name] = [
            job.fit_part(f"{each.name}-refit", each.preset, each.splits.with_valid_trained_on(), earlier)
            for each, earlier in zip(parts[name], folders[name], strict=True)
        ]
    if not job.processes.is_main:
        return
    with new_model(job.out) as folder:
        assemble(folder, {name: _member(own) for name, own in folders.items()}, best, presets[0].name)
        if folds:
            members = Members([scored[name] for name in best.members], best.weights)
            ids = [each.id for each in splits.train if each.cuis is not None]
            values = best.combination.calibration.probabilities(members.mean_logits[: len(ids)])
            write_probabilities(folder / OUT_OF_FOLD, Probabilities(ids, members.cuis, values))
        count = sum(len(parts[name]) for name in best.members)
        about = f"The mean of {count} models of {', '.join(best.members)}" + ", refitted with valid" * refit
        tests, valid = (splits.with_valid_trained_on().tests, []) if refit else (splits.tests, splits.valid)
        write_card(load(folder), tests, valid, job.objects, about, job.about_data)
