"""`radgloss evaluate`: scores runs against a reference, with intervals, differences and breakdowns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.cases.sources import Source
from radgloss.datasets.columns import Choice
from radgloss.datasets.runs import covers
from radgloss.datasets.tables import Row, read_tables
from radgloss.errors import InputError, UsageError
from radgloss.evaluation.attributes import AttributeComparison, case_scores
from radgloss.evaluation.captions import (
    CAPTION_METRICS,
    CONSTANT_CAPTION,
    NO_DOWNLOAD,
    OFFICIAL_MODELS,
    CaptionScorer,
    MetricOptions,
    References,
    with_parts,
)
from radgloss.evaluation.concepts import SetComparison, secondary_f1
from radgloss.evaluation.statistics import Score, by_group, intervals, mean_of_scored
from radgloss.evaluation.truth import Truth, read_truth, rows_for
from radgloss.ontology.attributes import attribute_order
from radgloss.ontology.concepts import MODALITIES
from radgloss.storage.files import PathLike, as_paths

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
_BROKEN_DOWN = set(METRICS) - {"f1_secondary", "precision", "recall", "umls_f1", "modality_right", "invented"}
_LENGTH_GROUPS = ["under 21 words", "21 to 25 words", "26 to 30 words", "over 30 words"]


@dataclass
class RunScores:
    name: str
    rows: list[Row]
    scores: dict[str, Score] = field(default_factory=dict)
    comparison: SetComparison | None = None
    attributes: list[AttributeComparison] = field(default_factory=list)

    @property
    def per_image(self) -> dict[str, np.ndarray]:
        return {metric: score.per_image for metric, score in self.scores.items() if score.per_image is not None}

    @property
    def unofficial(self) -> list[str]:
        return [metric for metric, score in self.scores.items() if score.is_unofficial]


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

    def add(
        self,
        name: str,
        rows: list[Row],
        concepts: bool,
        captions: bool,
        metrics: Sequence[str] = (),
        with_attributes: bool = False,
    ) -> RunScores:
        possible = self._possible(concepts, captions)
        if not possible and not with_attributes:
            held = "concepts" if concepts else "captions" if captions else "only ids"
            theirs = "concepts" if self.truth.concepts else "captions" if self.truth.captions else "attributes"
            raise InputError(f"{name}: holds {held}, but the reference holds {theirs}")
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
        wanted = with_parts(metrics) or [
            metric for metric in possible if metric in CONCEPT_METRICS or metric in NO_DOWNLOAD
        ]
        scorer = (
            CaptionScorer([row.caption or "" for row in rows], self._references)
            if set(wanted) & set(CAPTION_METRICS)
            else None
        )
        for metric in wanted:
            if scorer and metric in CAPTION_METRICS:
                run.scores[metric] = scorer.score(metric)
            elif metric == "f1_secondary":
                run.scores[metric] = secondary_f1(cuis, self.truth.manual or [])
            else:
                run.comparison = run.comparison or SetComparison(cuis, self.truth.concepts or [])
                run.scores[metric] = _SET_METRICS[metric](run.comparison)
        if with_attributes:
            self._add_attributes(run)
        self.runs.append(run)
        return run

    def _add_attributes(self, run: RunScores) -> None:
        truth = self.truth.attributes or []
        for name in sorted({name for labels in truth for name in labels}, key=attribute_order):
            run.attributes.append(AttributeComparison(name, [row.attributes.get(name, ()) for row in run.rows], truth))
            run.scores |= run.attributes[-1].scores()
        run.scores |= case_scores(run.rows, truth)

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
        means = (metric for metric in run.per_image if metric in first and run.scores[metric].weights is None)
        paired = {metric: run.per_image[metric] - first[metric] for metric in means}
        bounds = intervals(list(paired.values()))
        return {
            metric: {"value": mean_of_scored(values), "interval": bound}
            for (metric, values), bound in zip(paired.items(), bounds, strict=True)
        }

    def _summary(self, run: RunScores) -> dict[str, Any]:
        bounds = intervals(list(run.per_image.values()), [run.scores[metric].weights for metric in run.per_image])
        details: dict[str, Any] = {
            "run": run.name,
            "images": len(run.rows),
            "intervals": dict(zip(run.per_image, bounds, strict=True)),
            "settings": {metric: score.settings for metric, score in run.scores.items() if score.settings},
            "unofficial": run.unofficial,
        }
        if run is not self.runs[0]:
            details["difference_from_first"] = self._differences(run)
        if self.constant_baseline:
            details["constant_baseline"] = {"caption": CONSTANT_CAPTION, **self.constant_baseline}
        broken_down = {metric: values for metric, values in run.per_image.items() if metric in _BROKEN_DOWN}
        for title, (groups, names) in self._groupings().items():
            details[title] = by_group(broken_down, groups, names)
        if run.comparison:
            details |= {"by_frequency": run.comparison.by_frequency, "by_concept": run.comparison.by_concept}
        if run.attributes:
            details["attributes"] = {
                each.attribute: {"by_value": each.by_value, "confusion": each.confusion} for each in run.attributes
            }
        return {metric: score.value for metric, score in run.scores.items()} | {"details": details}

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        """For each run, the object that `evaluate --json` prints."""
        return [self._summary(run) for run in self.runs]


def check_metric_names(metrics: Sequence[str]) -> None:
    if unknown := [metric for metric in metrics if metric not in METRICS]:
        raise UsageError(f"unknown metric {unknown[0]!r}; choose from {', '.join(METRICS)}")


def evaluate(
    runs: PathLike | Sequence[PathLike],
    truth: PathLike | Sequence[PathLike],
    manual: PathLike | None = None,
    metrics: Sequence[str] = (),
    images: PathLike | None = None,
    *,
    columns: Sequence[str] = (),
    truth_columns: Sequence[str] = (),
    **options: Any,
) -> Evaluation:
    """Scores runs against a reference.

    Args:
        runs: Official run files, or files from `describe`.
        truth: Tables of concepts, captions or attributes.
        manual: The manual concepts, for the secondary F1.
        metrics: Concept and caption metrics by name. By default, all that need no download.
        images: The folder of images, for CLIPScore and reports.
        columns: Which columns hold the predictions, where several could.
        truth_columns: The same for the reference.
        options: `models`, `layer`, `exact`, `device` and `medcat`, as the command has them.

    Returns:
        An evaluation, whose `summaries` has one object a run.

    Raises:
        RadglossError: A table cannot be read, its ids are not the reference's, or a metric cannot be computed.
    """
    check_metric_names(metrics)
    reference = read_truth(as_paths(truth), Path(manual) if manual else None, truth_columns)
    evaluation = Evaluation(reference, Path(images) if images else None, settings := MetricOptions(**options))
    for metric in OFFICIAL_MODELS.keys() & with_parts(metrics):
        settings.model(metric)  # fails now, and not after the other metrics' minutes
    tables = read_tables(as_paths(runs), Choice(columns, "--column", is_run=True))
    checked = [rows_for(table, reference.ids, check_concepts=bool(reference.concepts)) for table in tables]
    for table, rows in zip(tables, checked, strict=True):
        with_attributes = bool(reference.attributes) and table.has_attributes
        evaluation.add(
            str(table.path), rows, covers(table, "concepts"), covers(table, "captions"), metrics, with_attributes
        )
    return evaluation
