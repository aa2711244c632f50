"""`radgloss ensemble` and `radgloss thresholds`: choose on labelled images, and write a model or a run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from radgloss.cases.sources import find_images
from radgloss.datasets.examples import Corpus, Example
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.probabilities import SUFFIXES, Probabilities, write_probabilities
from radgloss.datasets.runs import MOST_CONCEPTS
from radgloss.datasets.spreadsheet import write_csv
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.evaluation.truth import Truth
from radgloss.heads.selection import Members, Method, RuleKind
from radgloss.inference.model import load
from radgloss.models.config import MODEL_FORMAT
from radgloss.models.folder import new_model
from radgloss.progress import log
from radgloss.storage.files import PathLike, workspace
from radgloss.training.card import write_card
from radgloss.training.ensembles.assembly import assemble
from radgloss.training.ensembles.members import FileMember, Member, ModelMember, open_members
from radgloss.training.ensembles.search import METHODS, RULES, Candidate, Scored, means, search
from radgloss.training.splits import tests_of, training_splits, unseen, usable

MOST_MEMBERS = 64


class _Blend:
    def __init__(self, given: Sequence[PathLike], data: PathLike, out: PathLike, overwrite: bool) -> None:
        require_extra("train", "Choosing how to combine", "sklearn")
        self._out, self._is_run = Path(out), Path(out).suffix.lower() in SUFFIXES
        if not self._is_run:
            MODEL_FORMAT.check_destination(self._out, overwrite)
        elif self._out.exists() and not overwrite:
            raise UsageError(f"{out}: is already there; pass --overwrite to replace it")
        if any(
            Path(part).resolve().is_relative_to(self._out.resolve())
            for each in given
            for part in {each, *str(each).split(",")}
        ):
            raise UsageError(f"{out}: is one of the models; choose another output")
        members = open_members(given)
        self._models = {name: each for name, each in members.items() if isinstance(each, ModelMember)}
        self._files = [each for each in members.values() if isinstance(each, FileMember)]
        if self._files and not self._is_run:
            raise UsageError(f"{self._files[0].label}: cannot be part of a model; write a run, as in --out run.csv")
        self.voters: Mapping[str, Member] = {
            name: each for name, each in members.items() if isinstance(each, FileMember) or each.head
        }
        if not 1 <= len(self.voters) <= MOST_MEMBERS:
            raise UsageError(f"an ensemble takes 1 to {MOST_MEMBERS} models that have concepts, not {len(self.voters)}")
        self._corpus, self._fitted_on = read_corpus(data), set[int]()
        for folder in {
            each.folder.path: each.folder for own in self._models.values() for each in own.branches
        }.values():
            if not (own := folder.fitted_on()):
                log.warning("%s: does not record its training images, so be sure that none is in valid", folder.path)
            self._fitted_on |= own

    def _labelled(self, splits: Sequence[str]) -> list[Example]:
        """Less those that any member was trained on."""
        corpus, named = self._corpus, " and ".join(splits)
        listed = [example for split in splits for example in corpus.splits.get(split, [])]
        if self._models:
            listed = usable(listed) or (training_splits([corpus]).valid if "valid" in splits else [])
        if not (labelled := [example for example in listed if example.cuis is not None]):
            raise InputError(f"{corpus.root}: its {named} split has no concepts")
        left = unseen(labelled, self._fitted_on) if self._models else labelled
        for file in self._files:
            left = [example for example, seen in zip(left, file.has_seen(left), strict=True) if not seen]
        if len(left) < len(labelled) / 4:
            raise InputError(f"{corpus.root}: a model was trained on most of its {named} images, so they cannot choose")
        return left

    def _unlabelled(self, images: PathLike | None) -> list[Example]:
        """What a run is to cover: the images given, or else the first file's other rows, or else the test split."""
        corpus: Corpus = self._corpus
        if images:
            return [Example(source.id, source) for source in find_images(images).sources]
        if not self._files:
            return corpus.splits.get("test", [])
        table = self._files[0].table
        labelled = table.rows_of([each.id for split in ("train", "valid") for each in corpus.splits.get(split, [])])
        ids = [table.ids[row] for row in np.setdiff1d(np.arange(len(table.ids)), labelled)]
        return list(map(Example, ids, Truth(ids).images_in(corpus.root if self._models else None), strict=True))

    def _write_run(self, best: Candidate, examples: list[Example]) -> None:
        members = Members([self.voters[name].scored(examples) for name in best.members], best.weights)
        ids, (scores, chosen) = [example.id for example in examples], members.combined(best.combination)
        if self._out.suffix.lower() == ".npz":
            write_probabilities(self._out, Probabilities(ids, members.cuis, scores))
            return
        picked = (sorted(np.flatnonzero(own), key=lambda at: -row[at]) for row, own in zip(scores, chosen, strict=True))
        cuis = (";".join(members.cuis[at] for at in own[:MOST_CONCEPTS]) for own in picked)
        write_csv(self._out, ["ID", "CUIs"], zip(ids, cuis, strict=True))

    def _write_model(self, best: Candidate, examples: list[Example]) -> None:
        with workspace(self._out), new_model(self._out) as folder:
            assemble(folder, self._models, best)
            about, terms = f"The {best.how} of {', '.join(best.members)}", "The terms on each member's card apply."
            write_card(load(folder), tests_of([self._corpus], self._fitted_on), examples, (), about, terms)

    def run(
        self,
        rank: Callable[[dict[str, Scored], list[Example]], list[Candidate]],
        splits: Sequence[str],
        images: PathLike | None,
    ) -> list[Candidate]:
        if not splits or set(splits) - {"train", "valid"}:
            raise UsageError("the choice is made on valid, train or both")
        examples, wanted = self._labelled(splits), self._unlabelled(images) if self._is_run else []
        if self._is_run and not wanted:
            raise UsageError(f"{self._out}: would be empty; give the test images' rows too, or name them with --images")
        ranking = rank({name: member.scored(examples) for name, member in self.voters.items()}, examples)
        if self._is_run:
            self._write_run(ranking[0], wanted)
        else:
            self._write_model(ranking[0], examples)
        return ranking


def _ranked_rules(
    weights: Sequence[float], rules: Sequence[RuleKind]
) -> Callable[[dict[str, Scored], list[Example]], list[Candidate]]:
    return lambda members, examples: sorted(means(members, weights, examples, rules), key=lambda each: -each.f1)


def ensemble(
    models: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    methods: Sequence[Method] = METHODS,
    *,
    keep_all: bool = False,
    weights: Sequence[float] = (),
    splits: Sequence[str] = ("valid",),
    images: PathLike | None = None,
    overwrite: bool = False,
) -> list[Candidate]:
    """Combines models, or files of their probabilities.

    Args:
        models: Model folders, "starter", or .npz and .csv files. One model's files are joined by commas.
        data: The corpus whose labels pick the combination. Images that a member was fitted on are left out.
        out: The model folder to write; or a run, as .csv; or the blended probabilities, as .npz.
        methods: Which of "union", "mean" and "vote" to try.
        keep_all: Uses every member, with no search.
        weights: One for each member, for a mean of them all.
        splits: Which of "valid" and "train" to choose on. Train needs out-of-fold probabilities.
        images: What a run is to cover. By default the files' other rows, or the test split.
        overwrite: Replaces what is already at `out`.

    Returns:
        Every combination that was tried, best first.

    Raises:
        RadglossError: A member cannot be read or lacks an image, no image can be chosen on, or `out` is taken.
    """
    blend = _Blend(models, data, out, overwrite)
    if not weights:
        return blend.run(lambda members, examples: search(members, examples, methods, keep_all), splits, images)
    if len(weights) != len(blend.voters) or not all(0 < each < np.inf for each in weights) or "mean" not in methods:
        raise UsageError(f"weights are for a mean, and take a number over 0 for each of {', '.join(blend.voters)}")
    return blend.run(_ranked_rules(weights, RULES), splits, images)


def thresholds(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    rules: Sequence[RuleKind] = RULES,
    *,
    splits: Sequence[str] = ("valid",),
    images: PathLike | None = None,
    overwrite: bool = False,
) -> list[Candidate]:
    """Refits how probabilities become concepts, with no training. An ensemble's members are averaged.

    Args:
        model: A model folder, or a file of probabilities.
        data: The corpus whose labels the rule is fitted on.
        out: As in `ensemble`.
        rules: Which of "expected-f1", "global" and "per-concept" to try.
        splits: As in `ensemble`.
        images: As in `ensemble`.
        overwrite: Replaces what is already at `out`.

    Returns:
        Each rule with its cross-validated F1, best first. The first is written.

    Raises:
        RadglossError: As `ensemble` does.
    """
    blend = _Blend([model], data, out, overwrite)
    weights = [each.head.weight if isinstance(each, ModelMember) and each.head else 1 for each in blend.voters.values()]
    return blend.run(_ranked_rules(weights, rules), splits, images)
