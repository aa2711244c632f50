"""`radgloss ablate`: the DarkCow paper's analyses of preprocessing, object features and caption length."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from radgloss.corpus.examples import Corpus
from radgloss.corpus.layouts import read_corpus
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.files import PathLike, text_digest, write_text
from radgloss.images.sources import Source
from radgloss.outputs.report import Block, Grid, write_page
from radgloss.outputs.rows import write_csv, write_rows
from radgloss.progress import log, track
from radgloss.runtime.folder import check_destination
from radgloss.runtime.model import load
from radgloss.scoring.evaluation import Evaluation, check_metric_names, evaluate
from radgloss.scoring.presentation import breakdowns, headline, with_interval
from radgloss.threads import ordered_map
from radgloss.training.pipeline import train
from radgloss.training.presets import Preset, merged, resolve_preset
from radgloss.training.splits import training_splits, usable

FORMAT, MARKER = "radgloss-ablation", "ablation.json"
DEFAULT_METRICS = ("rouge1", "cider", "modality_right")
_PAPERS_STEPS = ("denoise", "enhance")


def variants(preset: Preset) -> dict[str, dict[str, Any]]:
    """The preset as it is, then with each part turned the other way."""
    if preset.captioner is None:
        raise UsageError(f"preset {preset.name} writes no captions, so there is nothing to ablate")
    steps = [step for step in preset.encoder.steps if step not in _PAPERS_STEPS]
    changes: dict[str, dict[str, Any]] = {"as-set": {}}
    if len(steps) < len(preset.encoder.steps):
        changes["without-preprocessing"] = {"encoder.steps": steps}
    else:
        changes["with-preprocessing"] = {"encoder.steps": [*steps, *_PAPERS_STEPS]}
    if language := preset.captioner.language:
        name = "without-objects" if language.objects else "with-objects"
        changes[name] = {"captioner.language.objects": False if language.objects else {}}
    return changes


def _claim(out: Path, corpus: Corpus, settings: object, overwrite: bool) -> None:
    """Finished models are kept only if `out` holds this same ablation of these same data."""
    listed = [example for example in corpus if example.source]
    labels = [(each.id, each.caption, each.cuis, each.group, each.prompt) for each in listed]
    key = text_digest(settings, labels, list(ordered_map(Source.digest, [each.image for each in listed])))
    marker = json.dumps({"format": FORMAT, "format_version": 1, "key": key})
    if not overwrite and (out / MARKER).is_file() and (out / MARKER).read_text(errors="replace") == marker:
        return
    check_destination(out, overwrite, MARKER, FORMAT)
    for stale in (out / "models", out / "tables"):
        shutil.rmtree(stale, ignore_errors=True)
    write_text(out / MARKER, marker)


def _by_length(evaluation: Evaluation) -> Iterator[Grid]:
    runs = [summary["details"]["by_length"] for summary in evaluation.summaries]
    for metric, groups in runs[0].items():
        rows = [
            [
                group,
                str(own["images"]),
                *(with_interval(run[metric][group]["value"], run[metric][group]["interval"]) for run in runs),
            ]
            for group, own in groups.items()
        ]
        yield Grid(f"{metric} by caption length", ["reference", "images", *(run.name for run in evaluation.runs)], rows)


def ablate(
    data: PathLike,
    out: PathLike,
    preset: str,
    changes: Mapping[str, Any] | None = None,
    *,
    metrics: Sequence[str] = DEFAULT_METRICS,
    metric_models: Mapping[str, str] | None = None,
    objects: Sequence[PathLike] = (),
    device: str = "auto",
    overwrite: bool = False,
) -> list[Block]:
    """Trains and scores each variant, and returns the tables. Called again, it keeps the models that are finished."""
    folder, base = Path(out), merged({}, changes or {})
    planned = variants(resolve_preset(preset, base))
    check_metric_names(metrics)
    require_extra("train", "Training", "torch")
    corpus = read_corpus(data)
    if folder.resolve().is_relative_to(corpus.root.resolve()):
        raise UsageError(f"{out}: is inside the corpus; choose another output")
    split, scored = "test", usable([each for each in corpus.splits.get("test", []) if each.caption])
    if not scored:
        split, scored = "valid", [each for each in training_splits(corpus).valid if each.caption]
    if not scored:
        raise InputError(f"{data}: has no test or valid captions to score")
    _claim(folder, corpus, (resolve_preset(preset, base), list(map(str, objects))), overwrite)

    for name, own in planned.items():
        model, settings = folder / "models" / name, merged(base, own)
        captioner = resolve_preset(preset, settings).captioner
        files = objects if captioner and captioner.language and captioner.language.objects else ()
        if not model.exists():
            log.info("Training the variant %s", name)
            train(data, model, preset, settings, objects=files, device=device)
        stream = load(model).describe([each.image for each in scored], captions="free", force=True, objects=files)
        rows = (
            row.as_row() | {"id": each.id} for each, row in zip(scored, track(stream, name, len(scored)), strict=True)
        )
        write_rows(folder / f"{name}.jsonl", rows, {})
    write_rows(folder / "reference.jsonl", ({"id": each.id, "caption": each.caption} for each in scored), {})
    runs = [folder / f"{name}.jsonl" for name in planned]
    evaluation = evaluate(
        runs, folder / "reference.jsonl", None, metrics, corpus.root, models=dict(metric_models or {})
    )
    for name, run in zip(planned, evaluation.runs, strict=True):
        run.name = name

    tables: list[Block] = [*headline(evaluation), *_by_length(evaluation)]
    for table in tables:
        if isinstance(table, Grid):
            write_csv(folder / "tables" / f"{'-'.join(table.title.lower().split())}.csv", table.columns, table.rows)
    write_page(folder / "report.html", f"Ablation of {preset}, on {split}", [*tables, *breakdowns(evaluation)])
    return tables
