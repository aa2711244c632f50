"""`radgloss preprocess`: writes images after the papers' steps, and sheets that show each step."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from radgloss.cases.reader import read_image
from radgloss.cases.sources import Source, find_images
from radgloss.errors import InputError, NotAnImageError, UsageError, counted
from radgloss.preprocessing.enhancement import enhancement_stages
from radgloss.preprocessing.steps import Step, apply_steps
from radgloss.progress import log, track
from radgloss.storage.files import PathLike, atomic_file
from radgloss.threads import ordered_map

_TILE, _LABEL, _COLUMNS = 320, 26, 5


def step_sheet(pixels: np.ndarray, steps: Sequence[Step]) -> Image.Image:
    stages = [("original", pixels)]
    for step in steps:
        before = stages[-1][1]
        stages += enhancement_stages(before).items() if step == "enhance" else [(step, apply_steps(before, [step])[0])]
    sheet = Image.new(
        "RGB", (_TILE * min(_COLUMNS, len(stages)), (_TILE + _LABEL) * -(-len(stages) // _COLUMNS)), "#345"
    )
    for number, (name, stage) in enumerate(stages):
        left, top = number % _COLUMNS * _TILE + 4, number // _COLUMNS * (_TILE + _LABEL)
        ImageDraw.Draw(sheet).text((left, top + 4), name, "white", font_size=16)
        sheet.paste(ImageOps.contain(Image.fromarray(stage), (_TILE - 8, _TILE - 8)), (left, top + _LABEL))
    return sheet


def _save(image: Image.Image, file: Path) -> None:
    with atomic_file(file) as temporary:
        image.save(temporary, "PNG", compress_level=1)


def _process(source: Source, out: Path, steps: Sequence[Step], sheets: bool) -> InputError | None:
    try:
        pixels = read_image(source, None).pixels
    except InputError as error:
        return InputError(str(error)) if source.named else error
    _save(Image.fromarray(apply_steps(pixels, steps)[0]), out / f"{source.id}.png")
    if sheets:
        _save(step_sheet(pixels, steps), out / "sheets" / f"{source.id}.png")
    return None


def preprocess(paths: Sequence[PathLike], out: Path, steps: Sequence[Step], sheets: bool, overwrite: bool) -> list[str]:
    """Writes OUT/ID.png for each image, and returns the errors."""
    found = find_images(paths)
    if not found.sources:
        raise InputError(f"{paths[0]}: no images found")
    folders = [out, out / "sheets"] if sheets else [out]
    there = [file for source in found.sources for folder in folders if (file := folder / f"{source.id}.png").exists()]
    if {file.resolve() for file in there} & {Path(source.label).resolve() for source in found.sources}:
        raise UsageError(f"{out}: the results would replace the inputs; choose another folder")
    if there and not overwrite:
        raise UsageError(f"{out}: already has {counted([file.name for file in there], 'result')}; pass --overwrite")
    results = ordered_map(partial(_process, out=out, steps=steps, sheets=sheets), found.sources)
    failures = [error for error in track(results, "Preprocessing", len(found.sources)) if error]
    errors = [str(error) for error in failures if not isinstance(error, NotAnImageError)]
    passed_over = found.passed_over + len(failures) - len(errors)
    log.info(
        "Wrote %d images to %s; %d failed, %d other files passed over",
        len(found.sources) - len(failures),
        out,
        len(errors),
        passed_over,
    )
    return errors
