"""Made-up images and corpora, and a way to run the command."""

import csv
import io
import json
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import numpy as np
import pydicom
import pydicom.data
import pytest
from PIL import Image
from pydicom import Dataset, uid

from radgloss.cli import main
from radgloss.ontology.concepts import CT, MRI

PYDICOM_FILES = Path(pydicom.data.__file__).parent / "test_files"
REAL_CT, REAL_MR, REAL_US = (
    PYDICOM_FILES / name for name in ("CT_small.dcm", "examples_overlay.dcm", "examples_rgb_color.dcm")
)
PALETTE_US = PYDICOM_FILES / "examples_palette.dcm"  # a probe in air: only its header shows that it is a scan
SPOT = "C0000001"
TINY_VIT = {"name": "timm/test_vit", "size": 32, "pretrained": False, "options": {"patch_size": 8, "depth": 2}}
TINY_FAST = {
    "encoder": TINY_VIT,
    "int8": False,
    "schedule": {"epochs": 25, "weight_decay": 0.1},
    "head.dropout": 0.3,
    "captioner.decoder": {"width": 32, "word_width": 16},
    "captioner.schedule": {"epochs": 12, "learning_rate": 0.02},
}


def run(*arguments):
    """The command, in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    log = logging.getLogger("radgloss")
    with (
        patch.object(sys, "argv", ["radgloss", *map(str, arguments)]),
        patch.multiple(log, handlers=[], propagate=True),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    out.seek(0)
    return SimpleNamespace(code=ended.value.code or 0, out=out.read(), err=err.getvalue())


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def scene(seed=0, height=96, width=128):
    """A smooth picture that spans every grey level and has no symmetry."""
    coarse = np.random.default_rng(seed).random((6, 8), np.float32)
    smooth = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.normalize(smooth, None, 0, 255, cv2.NORM_MINMAX).round().astype(np.uint8)


def phantom(number):
    """Pixels, CUIs and a caption. Stripes stand for MRI and a plain field for CT; half have a spot at top left."""
    is_mri, has_spot = number % 2, number // 2 % 2
    pixels = 40 + scene(number, 64, 64) // 8
    pixels[-1, -1] = 230  # so that the spot does not set the range, and dim everything else
    if is_mri:
        pixels[np.arange(64) % 16 < 8] += 70
    if has_spot:
        pixels[2:24, 2:24] = 220
    caption = f"{'Sagittal MRI of the knee' if is_mri else 'Axial CT of the chest'}{' showing a mass' * has_spot}."
    return pixels, [MRI if is_mri else CT, *[SPOT] * has_spot], caption


def _attributes(cuis):
    known = ("MR", "knee", "sagittal", "T1", "femur;tibia") if MRI in cuis else ("CT", "chest", "axial", "", "lung")
    return *known, "with spot" if SPOT in cuis else "plain"


def grounded_caption(cuis):
    return (
        "Sagittal MRI of the knee, showing the femur and tibia."
        if MRI in cuis
        else "Axial CT of the chest, showing the lung."
    )


def write_corpus(
    root, sizes=(("train", 64), ("valid", 32), ("test", 8)), tables=("captions", "concepts", "attributes")
):
    first = 0
    for split, size in sizes:
        rows = {f"{split}_{number}": phantom(number) for number in range(first, first + size)}
        first += size
        (root / split).mkdir(parents=True)
        for id_, (pixels, _, _) in rows.items():
            (root / split / f"{id_}.png").write_bytes(encoded(pixels))
        if "captions" in tables:
            write_csv(root / f"{split}_captions.csv", ["ID", "Caption"], [(id_, row[2]) for id_, row in rows.items()])
        if "concepts" in tables:
            cuis = [(id_, ";".join(row[1])) for id_, row in rows.items()]
            write_csv(root / f"{split}_concepts.csv", ["ID", "CUIs"], cuis)
        if "attributes" in tables:
            columns = ["ID", "modality", "region", "view", "sequence", "organs", "Spotted"]
            write_csv(
                root / f"{split}_attributes.csv", columns, [(id_, *_attributes(row[1])) for id_, row in rows.items()]
            )
    return root


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(stored, photometric="MONOCHROME2", **tags):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    dataset.set_pixel_data(stored, photometric, stored.itemsize * 8, generate_instance_uid=False)
    dataset.update(tags)
    return dataset


def dicom_bytes(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def assert_close(pixels, expected, levels=1):
    assert pixels.dtype == np.uint8
    assert pixels.shape[:2] == expected.shape[:2]
    assert np.abs(np.atleast_3d(pixels).astype(int) - np.atleast_3d(expected)).max() <= levels
