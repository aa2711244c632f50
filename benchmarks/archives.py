"""Series and volumes beside reading every slice, and sorting, auditing, exporting and filtering 100,000 cases."""

import json
import shutil
import sqlite3
from contextlib import closing

import cv2
import nibabel
import numpy as np
import pydicom
from pydicom.pixels import apply_modality_lut
from starlette.testclient import TestClient

import radgloss
from benchmarks import baselines, peers
from benchmarks.timing import Result, call, command
from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import file_source
from radgloss.search.files import stamp
from radgloss.search.store import Records
from radgloss.search.summary import store_summary
from radgloss.web.api import create_app

SERIES, SLICES, VOLUMES, CASES = 24, 150, 4, 100_000


def _hounsfield(workspace):
    """The real CT volume, enlarged."""
    voxels = nibabel.load(workspace.data / "scans/nifti/example_ct.nii.gz").get_fdata(dtype=np.float32)
    return np.stack(
        [cv2.resize(voxels[..., at].T[::-1, ::-1].copy(), (512, 512)) for at in range(voxels.shape[2])]
    ).astype(np.int16)


def _slices_seconds(slices, session, size):
    def predict():
        windowed = (np.clip((each + 160) / 400, 0, 1).astype(np.float32) for each in slices())
        squares = np.stack([cv2.resize(each, (size, size), interpolation=cv2.INTER_AREA) for each in windowed])
        for batch in np.split(
            squares[: len(squares) // baselines.BATCH * baselines.BATCH], len(squares) // baselines.BATCH
        ):
            session.run(None, {"pixels": batch[:, None].repeat(3, 1)})

    return call(predict).seconds


def _scans(workspace):
    spec, units, out = radgloss.load().config.branches[0].encoder, _hounsfield(workspace), workspace.scratch / "o.jsonl"
    session = peers.stock_session(peers.stock_network(spec), spec.size, workspace.originals, workspace.scratch)
    dataset, folder = pydicom.dcmread(pydicom.examples.get_path("ct")), workspace.scratch / "series"
    dataset.RescaleIntercept = 0
    for series in range(SERIES):
        (folder / str(series)).mkdir(parents=True)
        for number in range(SLICES):
            dataset.set_pixel_data(units[number * len(units) // SLICES], "MONOCHROME2", 16)
            dataset.SeriesInstanceUID, dataset.ImagePositionPatient = f"1.2.{series}", [0, 0, 2.25 * number]
            dataset.save_as(folder / f"{series}/{number}.dcm")
    files = sorted((folder / "0").iterdir())
    each = _slices_seconds(
        lambda: (apply_modality_lut(own.pixel_array, own) for own in map(pydicom.dcmread, files)), session, spec.size
    )
    timing = command("describe", folder, "--series", "--out", out)
    yield Result(
        f"{SERIES} series of {SLICES} slices", timing, "pydicom and stock ONNX Runtime, every slice", each * SERIES
    )
    shutil.rmtree(folder)
    volume = nibabel.Nifti1Image(units[np.arange(300) * len(units) // 300].T, np.diag([-0.7, -0.6, 1.12, 1]))
    for suffix in (".nii", ".nii.gz"):
        volume.to_filename(file := workspace.scratch / f"volume{suffix}")
        each = _slices_seconds(lambda file=file: np.asarray(nibabel.load(file).dataobj).T, session, spec.size)
        for count in (1, VOLUMES):
            copies = [shutil.copy(file, workspace.scratch / f"{number}{suffix}") for number in range(count)]
            timing = command("describe", *copies, "--out", out)
            yield Result(f"{count} x `{suffix}` of 512 x 512 x 300", timing, "nibabel and the same", each * count)


def _large_index(workspace):
    """The test figures' rows, repeated for links to those figures. Each copy has a signature of its own."""
    out, random = workspace.scratch / "large", np.random.default_rng(0)
    real = len(radgloss.Index.build(workspace.originals, out))
    with sqlite3.connect(out / "records.sqlite") as records:
        rows = records.execute("SELECT row, vector FROM items ORDER BY number").fetchall()
        for number, file in enumerate(
            sorted(workspace.figures(CASES - real).iterdir(), key=lambda file: int(file.stem)), real + 1
        ):
            row, vector = rows[original := (number - 1) % real]
            row, signature = json.loads(row) | {"id": file.stem, "path": str(file)}, random.normal(0, 0.05, 832)
            values = (
                bytes(file),
                stamp(CaseFiles.single(file_source(str(file))), row),
                json.dumps(row),
                signature.astype(np.float16).tobytes(),
            )
            records.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", (number, *values, vector))
            copied = "INSERT INTO encodings SELECT ?, model, '', header, NULL FROM encodings WHERE number = ?"
            records.execute(copied, (number, original + 1))
    with closing(Records(out, writable=True)) as records:
        store_summary(records)
        records.commit()
    return out


def measure(workspace):
    yield from _scans(workspace)
    out, scratch = _large_index(workspace), workspace.scratch
    yield Result(
        f"`sort` of {CASES:,} cases, by links",
        command("sort", out, "--by", "modality,region", "--out", scratch / "tree"),
    )
    yield Result("`audit` of the same", command("audit", out, "--json"))
    yield Result(
        "`export` of the same, as FHIR", command("export", out, "--format", "fhir", "--out", scratch / "out.json")
    )
    yield Result("`search --where` of the same", command("search", out, "--where", "modality=CT"))
    index = radgloss.Index(out)
    client = TestClient(create_app(index.model, index, index.corrections), "http://127.0.0.1")
    path = "/api/cases?where=modality=CT&where=region=abdomen,pelvis&where=flag!=text"
    yield Result("Over HTTP: the first filter", call(lambda: client.get(path).raise_for_status()))
    yield Result("Over HTTP: a filter with its facet counts", call(lambda: client.get(path), 9))
    yield Result("Over HTTP: words with their facet counts", call(lambda: client.get("/api/cases?q=axial CT mass"), 9))
    ids = [hit["id"] for hit in index.search("", 21)]
    radgloss.label(index, "mine", ids[:10], ids[10:20]).summary()
    yield Result(
        "One more mark, and the label's refit", call(lambda: radgloss.label(index, "mine", ids[20:]).summary())
    )
