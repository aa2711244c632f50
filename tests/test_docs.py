"""Runs the manual's `sh` and `python` examples, in order, in a folder that has the files they name."""

import re
import runpy
import shlex
import shutil
import zipfile
from pathlib import Path

from support import PALETTE_US, REAL_CT, REAL_MR, run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_examples(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(corpus, "corpus")
    shutil.copy(REAL_MR, "scan.dcm")
    shutil.copy("corpus/test_concepts.csv", "concepts.csv")
    for folder in ("figures", "dicom-archive"):
        Path(folder).mkdir()
        for file in (REAL_CT, PALETTE_US):
            shutil.copy(file, folder)
    with zipfile.ZipFile("archive.zip", "w") as archive:
        archive.write(REAL_CT, "zipped.dcm")
    for mode in ("grounded", "free"):
        run("describe", "corpus/test", "--force", "--captions", mode, "--out", f"{mode}.jsonl")

    blocks = [block for page in PAGES for block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S)]
    assert len(blocks) > 10
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        for line in re.findall(r"^radgloss (?!serve)(.*)", code, re.M):
            result = run(*shlex.split(line, comments=True))
            assert result.code == 0, f"{line}: {result.err}"


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_the_reference_is_that_of_the_code():
    written = runpy.run_path(ROOT / "docs/write_reference.py")["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == written, "run python docs/write_reference.py"
