"""ensemble and thresholds."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from radgloss.cli.options import AsJson, Overwrite
from radgloss.errors import UsageError

if TYPE_CHECKING:
    from radgloss.training.ensembles.search import Candidate

app = Typer()
_RANKS_SHOWN = 30
Data = Annotated[Path, Option(help="The corpus whose labels decide.")]
Out = Annotated[Path, Option(help="A model folder; or a run, as .csv; or probabilities, as .npz.")]
Splits = Annotated[list[str] | None, Option("--split", help="valid, the default, or train if out of fold. Repeatable.")]
Images = Annotated[Path | None, Option(help="What a run is to cover. Default: the files' other rows, or test.")]


def _show(ranking: Sequence[Candidate], splits: Sequence[str], out: Path, as_json: bool) -> None:
    from radgloss.reports.blocks import Grid
    from radgloss.reports.terminal import show

    if as_json:
        rows = [
            {"members": each.members, "method": each.label, "f1": each.f1, "f1_micro": each.micro_f1}
            | {"setting": each.setting, "weights": each.weights}
            for each in ranking
        ]
        print(json.dumps(rows, indent=1))
        return
    cells = []
    for rank, each in enumerate(ranking[:_RANKS_SHOWN], 1):
        weights = [f"{own:g} x " for own in each.weights] if len(set(each.weights)) > 1 else [""] * len(each.members)
        members = " + ".join(map("".join, zip(weights, each.members, strict=True)))
        cells.append([str(rank), f"{each.f1:.4f}", f"{each.micro_f1:.4f}", each.label, each.setting, members])
    note = (
        f"{len(ranking):,} tried; --json lists all. The first is in {out}. A named rule is scored by cross-validation."
        + " Members were chosen on these images, which flatters them." * (len({each.members for each in ranking}) > 1)
    )
    show([Grid(f"On {' and '.join(splits)}", ["rank", "F1", "micro-F1", "method", "rule", "members"], cells, note)])


@app.command()
def ensemble(
    models: Annotated[list[str], Argument(help="Model folders, `starter`, or probabilities: FILE or VALID,TEST.")],
    data: Data,
    out: Out,
    method: Annotated[Literal["union", "mean", "vote"] | None, Option(help="Default: try all three.")] = None,
    keep_all: Annotated[bool, Option("--all", help="Use every member, with no search.")] = False,
    weights: Annotated[str, Option(help="For a mean of all the members, as in 2,1,1.")] = "",
    splits: Splits = None,
    images: Images = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Combine models, or files of their probabilities. A captioner among the models is carried over."""
    from radgloss.training.ensembles.blending import ensemble
    from radgloss.training.ensembles.search import METHODS

    try:
        numbers = [float(each) for each in weights.split(",") if each.strip()]
    except ValueError:
        raise UsageError(f"--weights takes numbers, as in 2,1,1, not {weights!r}") from None
    methods, splits = [method] if method else METHODS, splits or ["valid"]
    ranking = ensemble(
        models,
        data,
        out,
        methods,
        keep_all=keep_all,
        weights=numbers,
        splits=splits,
        images=images,
        overwrite=overwrite,
    )
    _show(ranking, splits, out, as_json)


@app.command()
def thresholds(
    model: Annotated[str, Argument(help="A model folder, `starter`, or probabilities: FILE or VALID,TEST.")],
    data: Data,
    out: Out,
    rule: Annotated[Literal["expected-f1", "global", "per-concept"] | None, Option(help="Default: the best.")] = None,
    splits: Splits = None,
    images: Images = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
) -> None:
    """Refit how probabilities become concepts, with no training, and score each rule by cross-validation."""
    from radgloss.training.ensembles.blending import thresholds
    from radgloss.training.ensembles.search import RULES

    splits = splits or ["valid"]
    ranking = thresholds(model, data, out, [rule] if rule else RULES, splits=splits, images=images, overwrite=overwrite)
    _show(ranking, splits, out, as_json)
