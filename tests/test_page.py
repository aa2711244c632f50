"""The page, in Chromium, served by the real command."""

import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from support import REAL_CT, REAL_MR, REAL_US, run, write_csv

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "in").mkdir()
    for name, file in (("ct", REAL_CT), ("mr", REAL_MR), ("us", REAL_US)):
        shutil.copy(file, folder / f"in/{name}.dcm")
    write_csv(folder / "in/captions.csv", ["ID", "Caption"], [("ct", "Spine"), ("mr", "Kidneys"), ("us", MARKUP)])
    run("index", folder / "in", "--out", folder / "index")
    options = ["--index", folder / "index", "--port", "0", "--corrections", folder / "kept"]
    with subprocess.Popen(
        [sys.executable, "-m", "radgloss", "serve", *options], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stderr.readline())[0]
        finally:
            server.terminate()


@pytest.fixture
def page(address):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))
        page.goto(address)
        expect(page.locator("#results .tile")).to_have_count(3)
        yield page
    assert not faults


def test_upload_heat_map_and_correction(page):
    expect(page.get_by_text("Not for diagnosis")).to_be_visible()
    files = {f"{MARKUP}.dcm": REAL_MR.read_bytes(), "ct.dcm": REAL_CT.read_bytes(), "notes.png": b"text"}
    page.set_input_files("#files", [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])
    expect(page.locator("#case-name")).to_have_text(MARKUP)
    expect(page.locator("#uploads .tile")).to_have_count(2)
    expect(page.locator("#failures")).to_contain_text("notes")
    expect(page.locator("#similar .tile").first).to_have_text("Kidneys")
    with page.expect_response(re.compile("/heat")) as heat:
        page.get_by_role("button", name=re.compile("^Magnetic Resonance")).click()
    assert heat.value.ok

    page.get_by_label("Add a concept").fill("pneumothorax")
    page.keyboard.press("Enter")
    page.get_by_label("Draft caption").fill("My own words.")
    page.get_by_role("button", name="Save correction").click()
    expect(page.get_by_role("link", name="Export 1 correction")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Open mr").click()
    expect(page.get_by_label("Draft caption")).to_have_value("My own words.")
    expect(page.locator("#concepts")).to_contain_text("Pneumothorax")


def test_search_and_quiz_by_keyboard_at_phone_width(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(page.get_by_text("Kidneys")).to_be_hidden()
    page.get_by_role("searchbox").fill("ultrasound")
    page.keyboard.press("Enter")
    expect(page.locator("#results .tile")).to_have_count(1)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#question")).to_be_visible()
    expect(page.locator("#answer")).to_be_hidden()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#reference p")).to_have_text(MARKUP)
    expect(page.locator("#answer")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
