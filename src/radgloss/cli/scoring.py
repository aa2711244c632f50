"""evaluate, rerank and submit."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from radgloss.cli.options import AsJson, Columns, Device, MetricModels, metric_models, metric_names
from radgloss.errors import UsageError
from radgloss.progress import log

app = Typer()


@app.command()
def evaluate(
    runs: Annotated[list[Path], Argument(help="Official run files, or describe's .jsonl, .csv or .parquet.")],
    truth: Annotated[list[Path], Option(help="Reference concepts, captions or attributes. Repeatable.")],
    manual: Annotated[Path | None, Option(help="Manual concepts, for the secondary F1.")] = None,
    metrics: Annotated[str, Option(help="Comma-separated. Default: all that need no download.")] = "",
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(help="Also write an .html page.")] = None,
    details: Annotated[bool, Option("--details", help="Also print scores by modality, length and concept.")] = False,
    per_image: Annotated[Path | None, Option(help="Also write each image's scores to a CSV.")] = None,
    images: Annotated[Path | None, Option(help="For image metrics and the report. Default: beside the truth.")] = None,
    metric_model: MetricModels = None,
    layer: Annotated[int | None, Option(min=1, help="BERTScore's layer.")] = None,
    exact: Annotated[bool, Option("--exact", help="Run the metrics' models in float32.")] = False,
    medcat: Annotated[Path | None, Option(help="A MedCAT pack, in place of the built-in linker.")] = None,
    device: Device = "cpu",
    columns: Columns = None,
    truth_column: Annotated[list[str] | None, Option(help="The reference's column, where two could be meant.")] = None,
) -> None:
    """Score runs against a reference, side by side."""
    from radgloss.evaluation.captions import with_parts
    from radgloss.evaluation.presentation import breakdowns, headline, write_per_image, write_report
    from radgloss.evaluation.runs import evaluate
    from radgloss.reports.blocks import check_page_name
    from radgloss.storage.files import refuse_replacing_inputs

    check_page_name(report)
    for out in filter(None, (report, per_image)):
        refuse_replacing_inputs(out, [*runs, *truth, *([manual] if manual else [])])
    models, wanted = metric_models(metric_model), metric_names(metrics)
    if not images and (report or {"clipscore", "refclipscore", "similarity"} & set(with_parts(wanted))):
        images = truth[0].parent
    result = evaluate(
        runs,
        truth,
        manual,
        wanted,
        images,
        columns=columns or (),
        truth_columns=truth_column or (),
        models=models,
        layer=layer,
        exact=exact,
        medcat=medcat,
        device=device,
    )
    if report:
        write_report(result, report)
    if per_image:
        write_per_image(result, per_image)
    if as_json:
        print(json.dumps(result.summaries[0] if len(runs) == 1 else result.summaries))
    else:
        from radgloss.reports.terminal import show

        show([*headline(result), *(breakdowns(result) if details else ())])


@app.command()
def rerank(
    runs: Annotated[list[Path], Argument(help="Runs of captions. describe --candidates saves several an image.")],
    out: Annotated[Path, Option(help="The .csv run to write.")],
    by: Annotated[Literal["consensus", "similarity"], Option(help="Like the others, or like the image.")] = "consensus",
    images: Annotated[Path | None, Option(help="Their folder, for similarity.")] = None,
    model: Annotated[str | None, Option(help="The image-text model, for similarity. Default: SigLIP 2 base.")] = None,
    device: Device = "cpu",
    columns: Columns = None,
) -> None:
    """Pool the captions of several runs, and keep the best for each image."""
    from radgloss.captions.reranking import rerank
    from radgloss.datasets.spreadsheet import write_csv
    from radgloss.storage.files import refuse_replacing_inputs

    if out.suffix.lower() != ".csv":
        raise UsageError(f"{out}: the run is a .csv file")
    refuse_replacing_inputs(out, runs)
    chosen = rerank(runs, by, images, model, device, columns or ())
    write_csv(out, ["ID", "Caption"], chosen.items())
    log.info("Wrote %s: %d captions", out, len(chosen))


@app.command()
def submit(
    run: Annotated[Path, Argument(help="An official run file, or describe's .jsonl, .csv or .parquet.")],
    task: Annotated[Literal["concepts", "captions"], Option(help="Which subtask.")],
    ids: Annotated[Path, Option(help="The test folder, or a table or list of its ids in the organisers' order.")],
    out: Annotated[Path, Option(help="The .zip to upload.")],
    year: Annotated[int, Option(help="2024, 2025 or 2026.")] = 2026,
    fill: Annotated[bool, Option("--fill", help="Give failed images the run's commonest prediction.")] = False,
    allow_grounded: Annotated[bool, Option("--allow-grounded", help="Accept grounded captions.")] = False,
    columns: Columns = None,
) -> None:
    """Check a run against the challenge's rules, and write the submission."""
    from radgloss.datasets.submission import write_submission

    rows, filled = write_submission(run, task, ids, out, year, fill, allow_grounded, columns or ())
    log.info("Wrote %s: %d rows for %d%s", out, rows, year, f", {filled} of them filled" if filled else "")
