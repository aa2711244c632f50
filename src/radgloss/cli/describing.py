"""demo, describe, attributes and explain."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer

from radgloss.cli.options import AsJson, Device, Force, Identifiers, ModelName, Objects, Panels, Ray, Series
from radgloss.errors import InputError, UsageError
from radgloss.progress import log

if TYPE_CHECKING:
    from radgloss.exports.bulk import Tally
    from radgloss.schema import Description

app = Typer()
_DEMO_FILES = ("CT_small.dcm", "J2K_pixelrep_mismatch.dcm", "examples_overlay.dcm", "examples_ybr_color.dcm")


def _show(descriptions: Iterable[Description], longest_id: int) -> Tally:
    from radgloss.exports.bulk import Tally
    from radgloss.reports.terminal import show_descriptions

    tally = Tally()
    show_descriptions((tally.count(description.as_row()) for description in descriptions), longest_id)
    return tally


@app.command()
def demo() -> None:
    """Describe the real CT, MR and ultrasound files that come with pydicom."""
    from importlib.metadata import distribution

    from radgloss.inference.model import load

    folder = Path(str(distribution("pydicom").locate_file("pydicom/data/test_files")))
    tally = _show(load().describe([folder / name for name in _DEMO_FILES]), max(map(len, _DEMO_FILES)) - len(".dcm"))
    log.info("Drafts for research and teaching, not for diagnosis. Try your own: radgloss describe PATH")
    raise Exit(int(tally.failed > 0))


@app.command()
def describe(
    paths: Annotated[list[str], Argument(help="Image files, folders, archives or URLs.")],
    model: ModelName = None,
    only: Annotated[Literal["concepts", "caption"] | None, Option(help="Skip the other one.")] = None,
    captions: Annotated[
        Literal["grounded", "free"], Option(help="grounded states only what it has evidence for; free scores higher.")
    ] = "grounded",
    force: Force = False,
    device: Device = "cpu",
    out: Annotated[str | None, Option(help="A .jsonl, .csv, .parquet or .html file. Default: print a table.")] = None,
    series: Series = False,
    panels: Panels = False,
    identifiers: Identifiers = False,
    embeddings: Annotated[bool, Option("--embeddings", help="Add each image's vector to .parquet or .jsonl.")] = False,
    probabilities: Annotated[Path | None, Option(help="Also save every concept's, to a .npz or .csv file.")] = None,
    candidates: Annotated[int, Option(metavar="N", help="Add the N best free captions, for rerank.")] = 0,
    tta: Annotated[bool, Option("--tta", help="Average over three views of each picture.")] = False,
    resume: Annotated[bool, Option("--resume", help="Carry on an interrupted run. This is the default.")] = False,
    allow_truncated: Annotated[bool, Option("--allow-truncated", help="Read what there is of a cut-off file.")] = False,
    focus: Annotated[str | None, Option(metavar="CUI", help="Steer the caption toward this concept.")] = None,
    decoding: Annotated[
        Literal["beam", "greedy", "consensus"] | None, Option(help="For free captions. Default: the model's own.")
    ] = None,
    prompt: Annotated[str | None, Option(help="The instruction for a language-model captioner.")] = None,
    objects: Objects = None,
    exact: Annotated[bool, Option("--exact", help="Never compute in bfloat16.")] = False,
    ray: Ray = None,
) -> None:
    """Say what each image is, and give its UMLS concepts and a caption."""
    from radgloss.cases.grouping import group_cases
    from radgloss.cases.sources import find_images
    from radgloss.datasets.probabilities import check_name
    from radgloss.exports.bulk import describe_to_file
    from radgloss.exports.rows import check_format
    from radgloss.inference.model import load
    from radgloss.models.options import Options
    from radgloss.storage.files import refuse_replacing_inputs
    from radgloss.storage.remote import staged_file

    if not out and (embeddings or resume or probabilities or candidates):
        raise UsageError("--embeddings, --probabilities, --candidates and --resume need --out")
    found = find_images(paths)
    cases, files = group_cases(found.sources, series, panels), tuple(map(str, objects or ()))
    options = Options(only, captions, force, allow_truncated, False, focus, decoding, prompt, files, identifiers)
    options = replace(options, probabilities=bool(probabilities), tta=tta, candidates=candidates)
    if out and probabilities:
        check_name(probabilities)
        refuse_replacing_inputs(probabilities, [*paths, *files])
        if probabilities.resolve() == Path(out).resolve():
            raise UsageError(f"{out}: is named for both the rows and the probabilities")
    if out:
        check_format(Path(out), len(cases), embeddings or candidates > 0)
        refuse_replacing_inputs(Path(out), [*paths, *files, *(source.label for source in found.sources)])
    if not cases:
        raise InputError(f"{paths[0]}: no images found ({found.passed_over:,} other files passed over)")
    loaded = load(model, device, exact, ray)
    if out:
        with staged_file(out) as file:
            tally = describe_to_file(loaded, cases, options, file, found.passed_over, embeddings, probabilities)
    else:
        tally = _show(
            loaded.describe_cases(cases, options, found.passed_over), max(len(case.source.id) for case in cases)
        )
    if out or tally.failed or tally.outside:
        hint = " (--force describes them)" if tally.outside and not force else ""
        log.info(f"{tally.rows:,} rows: {tally.failed:,} failed, {tally.outside:,} outside the model's domain{hint}")
    raise Exit(int(tally.failed > 0))


@app.command()
def attributes(model: ModelName = None, as_json: AsJson = False) -> None:
    """List each attribute, its values, and how well the model knows them."""
    import json

    from radgloss.heads.attribute import MEASURED_ON
    from radgloss.inference.model import load
    from radgloss.models.options import Options
    from radgloss.reports.terminal import show

    interpreter = load(model).interpreter
    heads = interpreter.attribute_heads(Options())
    if as_json:
        print(json.dumps({head.attribute: head.summary() for head in heads}, indent=1))
    else:
        show(head.table() for head in heads)
    borrowed = "This model has no attributes, so these are the starter's. " * interpreter.borrows_attributes(Options())
    log.info("%s", borrowed + MEASURED_ON if heads else "This model has no attributes.")


@app.command()
def explain(
    image: Path,
    out: Annotated[Path, Option(help="The .png file to write.")],
    concept: Annotated[str | None, Option(help="A CUI or a concept's name. Default: the image's best concept.")] = None,
    organ: Annotated[str | None, Option(help="An organ, such as liver.")] = None,
    attribute: Annotated[str | None, Option(help="NAME=VALUE, such as flags=metal, or a NAME such as region.")] = None,
    method: Annotated[Literal["cam", "gradcam", "shap"], Option(help="gradcam needs PyTorch weights.")] = "cam",
    model: ModelName = None,
    force: Force = False,
) -> None:
    """Draw where the model looked for one concept, organ or attribute."""
    from radgloss.explain.maps import heat_map
    from radgloss.inference.model import load
    from radgloss.reports.text import printable
    from radgloss.storage.files import atomic_file, refuse_replacing_inputs

    if out.suffix.lower() != ".png":
        raise UsageError(f"{out}: the heat map is a .png file")
    refuse_replacing_inputs(out, [image])
    result = heat_map(load(model), image, concept, method, force, organ=organ, attribute=attribute)
    with atomic_file(out) as temporary:
        result.image().save(temporary, "PNG", compress_level=1)
    print(printable(f"{result.cui or ''} {result.name} ({result.score:.2f}): {out}".lstrip()))
