"""`radgloss evaluate`: scores runs against a reference, with intervals, differences and breakdowns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.corpus.runs import covers
from radgloss.corpus.tables import Row, read_table
from radgloss.corpus.vocabulary import MODALITIES
from radgloss.errors import InputError, UsageError
from radgloss.files import PathLike
from radgloss.images.sources import Source
from radgloss.scoring.captions import (
    CAPTION_METRICS,
    CONSTANT_CAPTION,
    NO_DOWNLOAD,
    CaptionScorer,
    MetricOptions,
    References,
)
from radgloss.scoring.concepts import SetComparison, secondary_f1
from radgloss.scoring.statistics import Score, by_group, intervals, mean_of_scored
from radgloss.scoring.truth import Truth, read_truth, rows_for

_SET_METRICS: dict[str, Callable[[SetComparison], Score]] = {
    "f1": SetComparison.f1,
    "f1_micro": SetComparison.micro_f1,
    "f1_macro": SetComparison.macro_f1,
    "precision": SetComparison.precision,
    "recall": SetComparison.recall,
}
CONCEPT_METRICS = ["f1", "f1_secondary", *list(_SET_METRICS)[1:]]
METRICS = [*CONCEPT_METRICS, *CAPTION_METRICS]
_BASELINE_METRICS = ("rouge1", "bleu1", "cider", "distinct", "modality_right", "invented")
_NOT_BROKEN_DOWN = ("f1_secondary", "precision", "recall", "umls_f1", "modality_right", "invented")
_LENGTH_GROUPS = ["under 21 words", "21 to 25 words", "26 to 30 words", "over 30 words"]


@dataclass
class RunScores:
    name: str
    rows: list[Row]
    scores: dict[str, Score] = field(default_factory=dict)
    comparison: SetComparison | None = None

    @property
    def per_image(self) -> dict[str, np.ndarray]:
        return {metric: score.per_image for metric, score in self.scores.items() if score.per_image is not None}


class Evaluation:
    def __init__(self, truth: Truth, images: Path | None = None, options: MetricOptions | None = None) -> None:
        self.truth, self._image_folder, self._options = truth, images, options or MetricOptions()
        self.runs: list[RunScores] = []

    @cached_property
    def images(self) -> list[Source | None]:
        return self.truth.images_in(self._image_folder)

    @cached_property
    def _references(self) -> References:
        return References(self.truth, self.images, self._options)

    def _possible(self, concepts: bool, captions: bool) -> list[str]:
        names = [
            name for name in CONCEPT_METRICS if (self.truth.manual if name == "f1_secondary" else self.truth.concepts)
        ]
        return (names if concepts else []) + (list(CAPTION_METRICS) if captions and self.truth.captions else [])

    def add(self, name: str, rows: list[Row], concepts: bool, captions: bool, metrics: Sequence[str] = ()) -> RunScores:
        possible = self._possible(concepts, captions)
        if not possible:
            held = "concepts" if concepts else "captions" if captions else "only ids"
            raise InputError(
                f"{name}: holds {held}, but the reference holds {'concepts' if self.truth.concepts else 'captions'}"
            )
        if impossible := [metric for metric in metrics if metric not in possible]:
            needs = (
                "--manual"
                if impossible[0] == "f1_secondary"
                else "captions"
                if impossible[0] in CAPTION_METRICS
                else "concepts"
            )
            raise UsageError(f"{name}: {impossible[0]} cannot be computed: it needs {needs}, and a run to match")
        run, cuis = RunScores(name, rows), [row.cuis or () for row in rows]
        wanted = metrics or [metric for metric in possible if metric in CONCEPT_METRICS or metric in NO_DOWNLOAD]
        scorer = (
            CaptionScorer([row.caption or "" for row in rows], self._references)
            if set(wanted) & set(CAPTION_METRICS)
            else None
        )
        for metric in wanted:
            if scorer and metric in CAPTION_METRICS:
                run.scores[metric] = CAPTION_METRICS[metric](scorer)
            elif metric == "f1_secondary":
                run.scores[metric] = secondary_f1(cuis, self.truth.manual or [])
            else:
                run.comparison = run.comparison or SetComparison(cuis, self.truth.concepts or [])
                run.scores[metric] = _SET_METRICS[metric](run.comparison)
        self.runs.append(run)
        return run

    @cached_property
    def constant_baseline(self) -> dict[str, float]:
        """What one fixed sentence scores, beside the checks that show it up."""
        metrics = [metric for metric in _BASELINE_METRICS if any(metric in run.scores for run in self.runs)]
        if not metrics:
            return {}
        scorer = CaptionScorer([CONSTANT_CAPTION] * len(self.truth.ids), self._references)
        return {metric: CAPTION_METRICS[metric](scorer).value for metric in metrics}

    def _groupings(self) -> dict[str, tuple[np.ndarray, list[str]]]:
        modalities = np.array([MODALITIES.get(cui or "", "other") for cui in self.truth.modalities])
        groupings = {"by_modality": (modalities, [*MODALITIES.values(), "other"])}
        if self.truth.captions:
            bands = np.digitize([len(caption.split()) for caption in self.truth.captions], [21, 26, 31])
            groupings["by_length"] = np.array(_LENGTH_GROUPS)[bands], _LENGTH_GROUPS
        return groupings

    def _differences(self, run: RunScores) -> dict[str, Any]:
        first = self.runs[0].per_image
        paired = {metric: values - first[metric] for metric, values in run.per_image.items() if metric in first}
        bounds = intervals(list(paired.values()))
        return {
            metric: {"value": mean_of_scored(values), "interval": bound}
            for (metric, values), bound in zip(paired.items(), bounds, strict=True)
        }

    def _summary(self, run: RunScores) -> dict[str, Any]:
        details: dict[str, Any] = {
            "run": run.name,
            "images": len(run.rows),
            "intervals": dict(zip(run.per_image, intervals(list(run.per_image.values())), strict=True)),
            "settings": {metric: score.settings for metric, score in run.scores.items() if score.settings},
        }
        if run is not self.runs[0]:
            details["difference_from_first"] = self._differences(run)
        if self.constant_baseline:
            details["constant_baseline"] = {"caption": CONSTANT_CAPTION, **self.constant_baseline}
        broken_down = {metric: values for metric, values in run.per_image.items() if metric not in _NOT_BROKEN_DOWN}
        for title, (groups, names) in self._groupings().items():
            details[title] = by_group(broken_down, groups, names)
        if run.comparison:
            details |= {"by_frequency": run.comparison.by_frequency, "by_concept": run.comparison.by_concept}
        return {metric: score.value for metric, score in run.scores.items()} | {"details": details}

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        """For each run, the object that `evaluate --json` prints."""
        return [self._summary(run) for run in self.runs]


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


def check_metric_names(metrics: Sequence[str]) -> None:
    if unknown := [metric for metric in metrics if metric not in METRICS]:
        raise UsageError(f"unknown metric {unknown[0]!r}; choose from {', '.join(METRICS)}")


def evaluate(
    runs: PathLike | Sequence[PathLike],
    truth: PathLike | Sequence[PathLike],
    manual: PathLike | None = None,
    metrics: Sequence[str] = (),
    images: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """`truth` is a table of concepts, one of captions, or both. `options` are the fields of MetricOptions."""
    check_metric_names(metrics)
    reference = read_truth(_paths(truth), Path(manual) if manual else None)
    evaluation = Evaluation(reference, Path(images) if images else None, MetricOptions(**options))
    tables = [read_table(path) for path in _paths(runs)]
    checked = [rows_for(table, reference.ids, check_concepts=bool(reference.concepts)) for table in tables]
    for table, rows in zip(tables, checked, strict=True):
        evaluation.add(str(table.path), rows, covers(table, "concepts"), covers(table, "captions"), metrics)
    return evaluation
