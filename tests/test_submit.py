import json
import zipfile

import pytest
from support import run, write_csv


@pytest.fixture
def submit(tmp_path):
    (tmp_path / "ids.txt").write_text("b1.jpg\na2.jpg\n")

    def call(rows, task, *options):
        (tmp_path / "run.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        out = tmp_path / "submission.zip"
        result = run(
            "submit", tmp_path / "run.jsonl", "--task", task, "--ids", tmp_path / "ids.txt", "--out", out, *options
        )
        assert out.exists() == (result.code == 0)
        if result.code:
            return result.err
        with zipfile.ZipFile(out) as archive:
            assert archive.namelist() == ["submission.csv"]
            return archive.read("submission.csv").decode()

    return call


CAPTIONS = [{"id": "a2", "caption": "=CT,\n  axial\u2028view"}, {"id": "b1", "caption": 'A "halo" µ'}]


def test_order_and_white_space_are_repaired(submit):
    assert submit(CAPTIONS, "captions") == 'ID,Caption\nb1,"A ""halo"" µ"\na2,"=CT, axial view"\n'


def test_2024_has_pipes_and_no_header(submit):
    assert submit(CAPTIONS, "captions", "--year", 2024) == 'b1|A "halo" µ\na2|=CT, axial view\n'


def test_every_broken_rule_is_named_with_its_row(submit):
    message = submit([{"id": "a2", "cuis": "C1;C1;liver"}, {"id": "zz", "cuis": "C1"}], "concepts")
    for cause in ("line 1 (a2): repeats C1", "line 1 (a2): 'LIVER' is not a CUI", "zz on line 2", "missing id (b1)"):
        assert cause in message


def test_failed_images_are_filled_only_on_request(submit):
    rows = [{"id": "a2", "concepts": [{"cui": "C1"}, {"cui": "C2"}]}, {"id": "b1", "error": "truncated"}]
    assert "b1 on line 2" in submit(rows, "concepts")
    assert submit(rows, "concepts", "--fill") == "ID,CUIs\nb1,C1;C2\na2,C1;C2\n"


def test_grounded_captions_need_confirming(submit):
    rows = [row | {"grounded": True} for row in CAPTIONS]
    assert "--captions free" in submit(rows, "captions")
    assert submit(rows, "captions", "--allow-grounded").startswith("ID,Caption\n")


def test_a_submission_can_be_scored(submit, tmp_path):
    submit(CAPTIONS, "captions")
    truth = write_csv(tmp_path / "truth.csv", ["ID", "Caption"], [row.values() for row in CAPTIONS])
    assert json.loads(run("evaluate", tmp_path / "submission.zip", "--truth", truth, "--json").out)["rouge1"] == 1
