"""Options that several commands share."""

from typing import Annotated

from typer import Option

ModelName = Annotated[str | None, Option("--model", help="A model folder or a hub id. Default: the starter.")]
Device = Annotated[str, Option(help="cpu, or cuda for a GPU.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what radgloss wrote there before.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Series = Annotated[bool, Option("--series", help="One result a DICOM series, from five of its slices.")]
Force = Annotated[bool, Option("--force", help="Go ahead with images outside the model's domain.")]
