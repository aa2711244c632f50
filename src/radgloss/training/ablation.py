"""`radgloss ablate`: the DarkCow paper's analyses of preprocessing, object features and caption length."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from radgloss.cases.sources import Source
from radgloss.datasets.examples import Corpus
from radgloss.datasets.layouts import read_corpus
from radgloss.datasets.spreadsheet import write_csv
from radgloss.datasets.tables import read_table
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.evaluation.presentation import breakdowns, headline, with_interval
from radgloss.evaluation.runs import Evaluation, check_metric_names, evaluate
from radgloss.exports.rows import write_rows
from radgloss.inference.model import load
from radgloss.models.config import MODEL_FORMAT
from radgloss.models.folder import model_files
from radgloss.progress import log, track
from radgloss.reports.blocks import Block, Grid, write_page
from radgloss.storage.files import PathLike, text_digest, workspace
from radgloss.storage.formats import Settings, StoredFormat
from radgloss.threads import ordered_map
from radgloss.training.pipeline import train
from radgloss.training.presets import Preset, merged, resolve_preset
from radgloss.training.splits import training_splits, usable

DEFAULT_METRICS = ("rouge1", "cider", "modality_right")
_PAPERS_STEPS = ("denoise", "enhance")
_VARIANTS = ("as-set", "with-preprocessing", "without-preprocessing", "with-objects", "without-objects")
_TABLES = ("scores-on-*", "paired-difference-*", "*-by-caption-length")


class _Marker(Settings):
    preset: dict[str, Any] = {}
    key: str | None = None  # a digest of the data

    def is_like(self, other: _Marker) -> bool:
        return self.key == other.key and _agree(self.preset, other.preset)


_FORMAT = StoredFormat("ablation", "ablation.json", _Marker, [lambda _: {}])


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


def _agree(stored: Any, asked: Any) -> bool:
    if isinstance(stored, dict) and isinstance(asked, dict):
        return all(_agree(stored[name], asked[name]) for name in stored.keys() & asked.keys() - {"about"})
    return bool(stored == asked)


def _continues_version_1(out: Path, preset: Preset, corpus: Corpus) -> bool:
    """Its key cannot be made again, so its first model's record and its references are compared instead."""
    if not (record := out / "models" / _VARIANTS[0] / "training.json").is_file():
        return True  # it finished nothing
    stored, captions = json.loads(record.read_bytes()), {each.id: each.caption for each in corpus}
    references = read_table(file).rows if (file := out / "reference.jsonl").is_file() else []
    return (
        _agree(stored["preset"], preset.model_dump(mode="json"))
        and stored["images"]["valid"] + stored["images"]["train"] + stored["images"]["skipped"]
        == sum(len(corpus.splits.get(split, ())) for split in ("train", "valid"))
        and all(captions.get(row.id) == row.caption for row in references)
    )


def _claim(out: Path, corpus: Corpus, preset: Preset, objects: list[str], overwrite: bool) -> None:
    """Finished models are kept only if `out` holds this same ablation of these same data."""
    listed = [example for example in corpus if example.source]
    labels = [(each.id, each.caption, each.cuis, each.group, each.prompt, each.attributes) for each in listed]
    digests = list(ordered_map(Source.digest, [each.image for each in listed]))
    marker = _Marker(preset=preset.model_dump(mode="json"), key=text_digest(objects, labels, digests))
    old = _FORMAT.read(out) if not overwrite and (out / _FORMAT.file).is_file() else None
    if not (old and (_continues_version_1(out, preset, corpus) if old.key is None else old.is_like(marker))):
        _FORMAT.check_destination(out, overwrite)
        stale = [out / "models" / name / file for name in _VARIANTS for file in model_files(out / "models" / name)]
        for file in (*stale, *(table for pattern in _TABLES for table in out.glob(f"tables/{pattern}.csv"))):
            file.unlink(missing_ok=True)
        for name in _VARIANTS:
            for folder, _, _ in (out / "models" / name).walk(top_down=False):
                with suppress(OSError):  # it holds a file of the user's
                    folder.rmdir()
    _FORMAT.write(out, marker)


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
    """Scores a captioner with and without each of its parts. Called again, it keeps the models that are finished.

    Args:
        data: A corpus with captions.
        out: The folder for the models, the tables and the page.
        preset: One that writes captions.
        changes: Fields of the preset to change.
        metrics: Caption metrics by name.
        metric_models: Models in place of the metrics' official ones.
        objects: VinVL's files, in place of the built-in detector.
        device: "auto", "cpu" or "cuda".
        overwrite: Replaces an ablation of other data or settings.

    Returns:
        The tables.

    Raises:
        RadglossError: The preset writes no captions, there are none to score, or `out` is taken.
    """
    folder, base = Path(out), merged({}, changes or {})
    planned = variants(resolve_preset(preset, base))
    check_metric_names(metrics)
    require_extra("train", "Training", "torch")
    corpus = read_corpus(data)
    if folder.resolve().is_relative_to(corpus.root.resolve()):
        raise UsageError(f"{out}: is inside the corpus; choose another output")
    split, scored = "test", usable([each for each in corpus.splits.get("test", []) if each.caption])
    if not scored:
        split, scored = "valid", [each for each in training_splits([corpus]).valid if each.caption]
    if not scored:
        raise InputError(f"{data}: has no test or valid captions to score")
    with workspace(folder):
        _claim(folder, corpus, resolve_preset(preset, base), list(map(str, objects)), overwrite)
        for name, own in planned.items():
            model, settings = folder / "models" / name, merged(base, own)
            captioner = resolve_preset(preset, settings).captioner
            files = objects if captioner and captioner.language and captioner.language.objects else ()
            if not (model / MODEL_FORMAT.file).exists():
                log.info("Training the variant %s", name)
                train(data, model, preset, settings, objects=files, device=device)
            stream = load(model).describe([each.image for each in scored], captions="free", force=True, objects=files)
            pairs = zip(scored, track(stream, name, len(scored)), strict=True)
            write_rows(folder / f"{name}.jsonl", (row.as_row() | {"id": each.id} for each, row in pairs))
    write_rows(folder / "reference.jsonl", ({"id": each.id, "caption": each.caption} for each in scored))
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
