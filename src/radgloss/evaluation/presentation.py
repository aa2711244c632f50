"""An evaluation as tables, charts and cases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from radgloss.datasets.spreadsheet import write_csv
from radgloss.evaluation.captions import CAPTION_METRICS, CONSTANT_CAPTION
from radgloss.evaluation.meanings import meaning_of
from radgloss.evaluation.runs import Evaluation, RunScores
from radgloss.linking.linker import concept_names
from radgloss.reports.blocks import Bar, Block, Card, Cards, Chart, Grid, write_page

_CASES_SHOWN = 8
_CONCEPTS_SHOWN = 20
_GROUPINGS = {"by_modality": "by modality", "by_length": "by length of the reference"}


def with_interval(value: float, interval: Sequence[float] | None, sign: str = "") -> str:
    bounds = f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else ""
    return f"{value:{sign}.4f}{bounds}"


def _cell(entry: Mapping[str, Any] | None, sign: str = "") -> str:
    return with_interval(entry["value"], entry["interval"], sign) if entry else ""


def _metrics(evaluation: Evaluation) -> list[str]:
    return list(dict.fromkeys(metric for run in evaluation.runs for metric in run.scores))


def _title(evaluation: Evaluation, metric: str) -> str:
    return metric + " (unofficial)" * any(metric in run.unofficial for run in evaluation.runs)


def _names(evaluation: Evaluation) -> list[str]:
    short = [Path(run.name).name for run in evaluation.runs]
    return short if len(set(short)) == len(short) else [run.name for run in evaluation.runs]


def _settings_note(evaluation: Evaluation) -> str:
    notes = ["Brackets are 95% bootstrap intervals."]
    if evaluation.constant_baseline:
        notes.append(f'The fixed sentence is "{CONSTANT_CAPTION}"')
    for metric, used in evaluation.summaries[0]["details"]["settings"].items():
        if "model" in used:
            notes.append(f"{metric} used {used['model']} in {used['precision']}.")
        if used.get("approximate"):
            notes.append(f"{metric} is approximate: the built-in linker stands in for MedCAT.")
    return "\n".join(notes)


def headline(evaluation: Evaluation) -> Iterator[Block]:
    names, summaries, baseline = _names(evaluation), evaluation.summaries, evaluation.constant_baseline
    rows = []
    for metric in _metrics(evaluation):
        cells = [
            with_interval(each[metric], each["details"]["intervals"].get(metric)) if metric in each else ""
            for each in summaries
        ]
        rows.append(
            [
                _title(evaluation, metric),
                *cells,
                *([f"{baseline[metric]:.4f}" if metric in baseline else ""] if baseline else []),
            ]
        )
    columns = ["metric", *names, *(["one fixed sentence"] if baseline else [])]
    yield Grid(f"Scores on {len(evaluation.truth.ids):,} images", columns, rows, _settings_note(evaluation))
    differences = [each["details"]["difference_from_first"] for each in summaries[1:]]
    if any(differences):
        rows = [
            [_title(evaluation, metric), *(_cell(each.get(metric), "+") for each in differences)]
            for metric in evaluation.runs[0].per_image
        ]
        yield Grid(
            f"Paired difference from {names[0]}",
            ["metric", *names[1:]],
            rows,
            "An interval that spans 0 shows no clear difference.",
        )


def _counts_grid(title: str, first_column: str, entries: Mapping[str, Mapping[str, Any]]) -> Grid:
    rows = [
        [
            label,
            f"{each['true']:,}",
            f"{each['predicted']:,}",
            *(f"{each[part]:.3f}" for part in ("precision", "recall", "f1")),
        ]
        for label, each in entries.items()
    ]
    return Grid(title, [first_column, "true", "predicted", "precision", "recall", "F1"], rows)


def breakdowns(evaluation: Evaluation) -> Iterator[Block]:
    runs = list(zip(_names(evaluation), (each["details"] for each in evaluation.summaries), strict=True))
    for key, title in _GROUPINGS.items():
        for metric, groups in runs[0][1].get(key, {}).items():
            bars = [
                Bar(
                    f"{group} ({each['images']:,}){f', {name}' if len(runs) > 1 else ''}",
                    each["value"],
                    _cell(each),
                    each["interval"],
                )
                for group in groups
                for name, details in runs
                if (each := details[key].get(metric, {}).get(group))
            ]
            yield Chart(f"{_title(evaluation, metric)} {title}", bars)
    for name, details in runs:
        for attribute, own in details.get("attributes", {}).items():
            yield _counts_grid(f"{name}: {attribute} by value", "value", own["by_value"])
            if own["confusion"]:
                said = sorted({value for counts in own["confusion"].values() for value in counts})
                rows = [[true, *(str(row.get(value, "")) for value in said)] for true, row in own["confusion"].items()]
                yield Grid(f"{name}: {attribute}, true against stated", ["true", *said], rows)
        if "by_concept" in details:
            yield _counts_grid(
                f"{name}: by how many reference images have the concept", "images", details["by_frequency"]
            )
            commonest = list(details["by_concept"].items())[:_CONCEPTS_SHOWN]
            yield _counts_grid(
                f"{name}: the commonest concepts", "concept", {_named([cui]): each for cui, each in commonest}
            )


def _named(cuis: Sequence[str]) -> str:
    names = concept_names()
    return "; ".join(names.get(cui) or cui for cui in cuis) or "none"


def _case(evaluation: Evaluation, run: RunScores, metric: str, at: int) -> Card:
    truth, row = evaluation.truth, run.rows[at]
    if metric == "f1" and truth.concepts:
        lines = [("Predicted", _named(row.cuis or ())), ("Reference", _named(truth.concepts[at]))]
    else:
        lines = [("Predicted", row.caption or "none"), ("Reference", (truth.captions or [])[at])]
    return Card(truth.ids[at], evaluation.images[at], [f"{metric} {run.per_image[metric][at]:.3f}"], lines)


def _cases(evaluation: Evaluation) -> Iterator[Block]:
    for name, run in zip(_names(evaluation), evaluation.runs, strict=True):
        caption_metrics = [metric for metric in run.per_image if metric in CAPTION_METRICS]
        for metric in ["f1"] * ("f1" in run.per_image) + caption_metrics[:1]:
            order = [
                at for at in np.argsort(run.per_image[metric], kind="stable") if not np.isnan(run.per_image[metric][at])
            ]
            for word, chosen in (("highest", order[::-1][:_CASES_SHOWN]), ("lowest", order[:_CASES_SHOWN])):
                yield Cards(
                    f"{name}: {word} {_title(evaluation, metric)}",
                    [_case(evaluation, run, metric, at) for at in chosen],
                )


def _run_charts(evaluation: Evaluation) -> Iterator[Block]:
    for metric in _metrics(evaluation):
        bars = [
            Bar(name, each[metric], f"{each[metric]:.4f}", each["details"]["intervals"].get(metric))
            for name, each in zip(_names(evaluation), evaluation.summaries, strict=True)
            if metric in each
        ]
        if len(bars) > 1 and bars[0].interval:
            yield Chart(_title(evaluation, metric), bars)


def write_report(evaluation: Evaluation, out: Path) -> None:
    meanings = {re.sub(r".*\.", "NAME.", metric): meaning_of(metric) for metric in _metrics(evaluation)}
    glossary = Grid("What the metrics mean", ["metric", "meaning"], list(meanings.items()))
    blocks = [*headline(evaluation), glossary, *_run_charts(evaluation), *breakdowns(evaluation), *_cases(evaluation)]
    write_page(out, "Evaluation", blocks, has_images=any(evaluation.images))


def write_per_image(evaluation: Evaluation, out: Path) -> None:
    several = len(evaluation.runs) > 1
    columns: dict[str, list[Any]] = {
        f"{name} {metric}" if several else metric: [None if np.isnan(value) else value for value in values.tolist()]
        for name, run in zip(_names(evaluation), evaluation.runs, strict=True)
        for metric, values in run.per_image.items()
    }
    if unofficial := dict.fromkeys(metric for run in evaluation.runs for metric in run.unofficial):
        columns["unofficial"] = [";".join(unofficial)] * len(evaluation.truth.ids)
    write_csv(out, ["id", *columns], list(zip(evaluation.truth.ids, *columns.values(), strict=True)))
