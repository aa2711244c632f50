"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from radgloss.errors import UsageError

ModelName = Annotated[str | None, Option("--model", help="A model folder, or hf:OWNER/NAME. Default: the starter.")]
Device = Annotated[str, Option(help="cpu, or cuda for a GPU.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what radgloss wrote there before.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Series = Annotated[bool, Option("--series", help="One result a DICOM series.")]
Panels = Annotated[bool, Option("--panels", help="One result for each panel of a compound figure.")]
Identifiers = Annotated[bool, Option("--identifiers", help="Add DICOM's UIDs, the patient's id and a series' files.")]
Where = Annotated[list[str] | None, Option(help="NAME=VALUE, NAME!=VALUE or NAME=A,B. Repeatable; all must hold.")]
CorrectionsFolder = Annotated[Path | None, Option(help="Where corrections are kept. An index remembers it.")]
Force = Annotated[bool, Option("--force", help="Go ahead with images outside the model's domain.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster; `local` starts one here.")]
Objects = Annotated[list[Path] | None, Option(help="VinVL's TSV, in place of the built-in detector. Repeatable.")]
Columns = Annotated[list[str] | None, Option("--column", help="The run's column, where two could be meant.")]
MetricModels = Annotated[list[str] | None, Option(help="METRIC=NAME or FOLDER, in place of the official model.")]


def metric_names(listed: str) -> list[str]:
    return [name.strip().lower() for name in listed.split(",") if name.strip()]


def metric_models(choices: list[str] | None) -> dict[str, str]:
    if any("=" not in choice for choice in choices or ()):
        raise UsageError("--metric-model takes METRIC=NAME, such as bertscore=FacebookAI/roberta-base")
    return dict(choice.split("=", 1) for choice in choices or ())
