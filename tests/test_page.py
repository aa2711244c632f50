"""The page, in a browser, served by the real command."""

import csv
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect, sync_playwright
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait
from support import REAL_CT, REAL_MR, REAL_US, encoded, run, write_csv

from radgloss.cases.reader import read_image

MARKUP = "<img src=x onerror=alert(1)>"


def write_series(folder):
    folder.mkdir(parents=True)
    dataset = pydicom.dcmread(REAL_MR)
    for number in range(7):
        dataset.ImagePositionPatient[2] += 5
        dataset.save_as(folder / f"{number}.dcm")
    return folder


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Three files with references, and six crops each of the MR and the ultrasound."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "in").mkdir()
    for name, file in (("ct", REAL_CT), ("mr", REAL_MR), ("us", REAL_US)):
        shutil.copy(file, folder / f"in/{name}.dcm")
        for number in range(6 * (name != "ct")):
            (folder / f"in/{name}_{number}.png").write_bytes(encoded(np.array(read_image(file).pixels[number * 3 :])))
    write_csv(folder / "in/captions.csv", ["ID", "Caption"], [("ct", "Spine"), ("mr", "Kidneys"), ("us", MARKUP)])
    run("index", folder / "in", "--out", folder / "index")
    return folder / "index"


@contextmanager
def serving(index, kept):
    command = [sys.executable, "-m", "radgloss", "serve", "--index", index, "--port", "0", "--corrections", kept]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stderr.readline())[0]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def page(playwright, index, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with serving(index, tmp_path / "kept") as address, playwright.chromium.launch(executable_path=chromium) as browser:
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda each: re.match(r"(blob:)?http://127\.0\.0\.1:|data:", each.url) or faults.append(each.url)
        )
        page.goto(address)
        expect(tiles(page)).to_have_count(15)
        yield page
    assert not faults


def tiles(page):
    return page.locator("#results .tile")


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


def open_case(page, id_):
    page.get_by_role("button", name=f"Open {id_}", exact=True).first.click()
    expect(page.locator("#case-name")).to_have_text(id_)


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name, exact=True).click()
    return download.value.path()


def test_find_correct_and_come_back(page):
    search(page, "abdomen MRI")
    expect(page.locator("#reading")).to_have_text("Read as modality=MR, region=abdomen.")
    expect(page.locator("#total")).to_have_text("7 cases")
    open_case(page, "mr")
    with page.expect_response(re.compile("/heat")) as heat:
        page.get_by_role("button", name=re.compile("^Magnetic Resonance")).click()
    assert heat.value.ok
    page.get_by_label("region", exact=True).select_option("pelvis")
    expect(page.get_by_label("Caption", exact=True)).to_have_value(re.compile("MRI of the pelvis"))
    page.get_by_label("Add to concepts").fill("pneumothorax")
    page.keyboard.press("Enter")
    expect(page.locator("#concepts")).to_contain_text("Pneumothorax")
    expect(page.locator("#saved")).to_have_text("Saved")
    page.reload()
    expect(page.get_by_label("region", exact=True)).to_have_value("pelvis")
    page.go_back()
    expect(page.locator("#case")).to_be_hidden()
    expect(page.locator("#total")).to_have_text("6 cases")
    page.get_by_role("button", name="Corrections 1").click()
    expect(tiles(page)).to_contain_text(["MRI of the pelvis"])


def test_facets_and_words_that_match_nothing(page):
    page.get_by_role("checkbox", name="US 7").check()
    expect(page.locator("#total")).to_have_text("7 cases")
    expect(tiles(page).filter(has_text=MARKUP)).to_have_count(1)
    page.get_by_role("checkbox", name="MR 7").check()
    expect(page.locator("#total")).to_have_text("14 cases")
    assert page.url.endswith("where=modality%3DUS%2CMR")
    search(page, "zebra")
    expect(page.locator("#reading")).to_contain_text('Nothing has "zebra"')


def test_no_edit_is_lost_by_stepping_and_nothing_is_called_saved_that_is_not(page):
    open_case(page, "mr")
    page.get_by_label("Add to concepts").fill("no such thing")
    page.get_by_label("Caption", exact=True).fill("My own words.")
    page.get_by_role("button", name="Next case").click()
    expect(page.locator("#place")).to_have_text("3 of 15")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_label("Caption", exact=True)).to_have_value("My own words.")
    expect(page.locator("#saved")).to_have_text("Not saved yet: concepts")
    page.get_by_label("Add to concepts").fill("")
    page.route("**/api/edits", lambda route: route.abort())
    page.get_by_label("view", exact=True).select_option("coronal")
    expect(page.locator("#notices .error")).to_be_in_viewport()
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.get_by_label("view", exact=True)).to_have_value("axial")


def test_a_selection_is_corrected_and_undone(page):
    search(page, "ultrasound")
    expect(tiles(page)).to_have_count(7)
    page.get_by_role("button", name="Select all").click()
    page.get_by_label("What to correct").select_option("set region")
    page.get_by_label("Its value").fill("fetus")
    page.keyboard.press("Enter")
    expect(tiles(page).filter(has_text="of the fetus")).to_have_count(7)
    page.get_by_role("button", name="Undo").click()
    expect(tiles(page).filter(has_text="corrected")).to_have_count(0)


def test_teaching_by_keyboard(page):
    page.get_by_text("Teach a label").click()
    page.get_by_label("A new label's name").fill("ours")
    page.keyboard.press("Enter")
    open_case(page, "mr_1")
    for place, key in enumerate("yyyyynnnnn", 4):
        expect(page.locator("#place")).to_have_text(f"{place} of 15")
        expect(page.locator("#answer")).to_be_visible()
        page.keyboard.press(key)
    page.keyboard.press("Escape")
    expect(page.locator("#verdict")).to_contain_text("5 marked yes and 5 no. It says yes of 7 cases", timeout=15_000)
    expect(page.locator("#verdict")).to_contain_text("precision 100%, recall 100%")
    assert "config.json" in zipfile.ZipFile(downloaded(page, "Save as a model")).namelist()


def test_a_dropped_folder_outlasts_a_restart_and_can_be_downloaded(page, index, tmp_path):
    write_series(tmp_path / "study/series")
    (tmp_path / "study/notes.png").write_text("text")
    page.set_input_files("#folder", tmp_path / "study")
    expect(page.locator("#notices")).to_contain_text("study/notes.png: not a readable", timeout=15_000)
    expect(page.locator("#slice-name")).to_have_text("Slice 4 of 7: abdomen")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#picture")).to_have_attribute("src", re.compile("slice=5"))
    with serving(index, tmp_path / "kept") as address:
        page.goto(f"{address}?{page.url.partition('?')[2]}")
        page.get_by_role("button", name="Accept all").click()
        expect(page.locator("#saved")).to_have_text("Saved")
        page.keyboard.press("Escape")
        page.get_by_text("Download", exact=True).click()
        [row] = csv.DictReader(downloaded(page, "CSV").read_text().splitlines())
        assert (row["modality"], row["slices"]) == ("MR", "7")
        assert "MR/abdomen/series/6.dcm" in zipfile.ZipFile(downloaded(page, "modality and region")).namelist()
        assert "Header conflicts" in downloaded(page, "Audit").read_text()
        assert all(downloaded(page, name).stat().st_size for name in ("JSONL", "Parquet", "HTML", "Corpus", "FHIR"))


def test_the_quiz_and_a_report_on_a_phone(page, index, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_role("switch").check()
    expect(page.get_by_text("Kidneys", exact=True)).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Open mr_0").click()
    expect(page.locator("#picture")).to_be_in_viewport(ratio=1)
    expect(page.locator("#answer")).to_be_hidden()
    page.get_by_label("Guess the modality").select_option("MR")
    page.get_by_label("Guess the region").select_option("knee")
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#asked")).to_contain_text("✗ abdomen")
    expect(page.locator("#score")).to_contain_text("Score: 1 of")
    run("audit", index, "--report", tmp_path / "audit.html")
    page.set_content((tmp_path / "audit.html").read_text())
    assert page.locator(".chart svg").first.bounding_box()["width"] > 80
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.skipif(not shutil.which("geckodriver"), reason="needs Firefox and geckodriver on the PATH")
def test_one_whole_pass_in_firefox(index, tmp_path):
    options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(shutil.which("geckodriver"))
    options.add_argument("-headless")
    with serving(index, tmp_path / "kept") as address, webdriver.Firefox(options, service) as browser:

        def shows(selector, text=""):
            script = "return [...document.querySelectorAll(arguments[0])].find(e => e.innerText.includes(arguments[1]))"
            return WebDriverWait(browser, 20, 0.05).until(lambda _: browser.execute_script(script, selector, text))

        browser.get(address)
        shows("#total", "15 cases")
        shows("#files").send_keys("\n".join(map(str, write_series(tmp_path / "series").iterdir())))
        shows("#slice-name", "Slice 4 of 7")
        shows("#close").click()
        shows("nav button", "Index").click()
        shows("#query").send_keys("abdomen MRI", webdriver.Keys.ENTER)
        shows("#total", "7 cases")
        shows("#results .tile").click()
        shows("#concepts .heat", "Magnetic").click()
        shows("#legend", "Red to yellow")
        Select(shows("select[name=region]")).select_by_value("pelvis")
        shows("#saved", "Saved")
        browser.back()
        shows("#total", "6 cases")
        shows("#notices button", "Undo").click()
        shows("#total", "7 cases")
        assert not browser.find_elements("css selector", "#notices .error")
