"""Walks `hfwm microscope` in a real browser."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection

import pytest
import torch
import transformers as hf
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

import hfwm
from hfwm.cli import app
from hfwm.views.formats import format_p
from tests.helpers import KEY, PROSE, tiny

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")
HOSTILE = "<script>window.hit=1</script><img src=x onerror=window.hit=1> ${window.hit=1} {{7}}"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def model_folder(tokenizer, word_ids, tmp_path_factory):
    """A saved model that writes words and full stops."""
    model, folder = tiny(hf.PhiForCausalLM, hf.PhiConfig), tmp_path_factory.mktemp("model")
    with torch.no_grad():
        model.lm_head.weight *= 0.3
        model.lm_head.bias[:], model.lm_head.bias[word_ids] = -99, 0
        model.lm_head.bias[tokenizer.encode(".")] = 2.3
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@contextmanager
def serving(model_folder, centroids, folder):
    """The address of the running command."""
    centroids.save(folder / "centroids.json")
    options = ["--model", model_folder, "--centroids", folder / "centroids.json", "--no-browser"]
    command = [sys.executable, "-m", "hfwm", "microscope", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield re.search(r"http://(127\.0\.0\.1:\d+)/", server.stdout.readline())[1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def address(model_folder, centroids, tmp_path_factory):
    with serving(model_folder, centroids, tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[no_names])
        yield browser
        browser.close()


@pytest.fixture
def open_tab(browser):
    """Opens a page. Any request that is not for it is blocked, and fails the test."""
    context = browser.new_context(viewport={"width": 1400, "height": 1000})
    context.set_default_timeout(120_000)
    elsewhere, errors = [], []
    context.on("weberror", lambda error: errors.append(error.error))

    def open_tab(address, method="TextSeal", length=100):
        page = context.new_page()
        foreign = re.compile(rf"^(?!(blob:)?http://{re.escape(address)}/|data:)")
        page.route(foreign, lambda route: (elsewhere.append(route.request.url), route.abort()))
        page.goto(f"http://{address}/")
        sees(page, right="Press Run")
        page.get_by_text("Sampling settings").click()
        page.get_by_label("New tokens").fill(str(length))
        page.get_by_label("Key", exact=True).fill(str(KEY))
        choose(page, "method", method)
        return page

    yield open_tab
    context.close()
    assert (elsewhere, errors) == ([], [])


def choose(page, group, name):
    page.locator(f"#{group}").get_by_text(name, exact=True).click()


def press(page, button):
    page.get_by_role("button", name=button, exact=True).first.click()


def sees(page, **texts):
    for name, text in texts.items():
        expect(page.locator(f"#{name.replace('_', '-')}")).to_contain_text(text)


def run(page, method):
    press(page, "Run")
    sees(page, status=f"{method} is ready")


def set_parameter(page, label, value):
    box = page.locator("[data-method]:visible")
    box.evaluate("box => box.open = true")
    box.get_by_label(label, exact=True).fill(str(value))


def download(page, button):
    with page.expect_download() as pending:
        press(page, button)
    return pending.value


def verdict(page, side="right"):
    """Each side has one verdict, or else this locator fails."""
    return page.locator(f"#{side} .verdict b")


def kirchenbauer(page):
    sees(page, left="γ = 0.25", right="It uses the unmarked answer's random numbers")
    page.locator('#right [data-step="12"]').click()
    expect(page.locator("#left .current")).to_have_attribute("data-step", "12")
    for colour, sign in (("green", "<"), ("red", "≥")):
        token = page.locator(f"#right [data-token] .{colour}").last
        name = re.escape(token.inner_text())
        token.click()
        expect(page.locator("#right .sum")).to_contain_text(
            re.compile(rf"{name}.*{sign} γ", re.DOTALL)
        )
    choose(page, "stage", "2. Sampling")
    sees(page, left="Sampled plainly", right="δ = 2 takes green", introduction="δ (delta):")
    page.get_by_label("Try another δ").fill("9")
    sees(page, right=re.compile(r"δ = 9 takes green from \d+% to 100%"))
    expect(page.locator("#right .chosen .chip.green")).to_be_visible()
    choose(page, "stage", "3. Result")
    sees(page, right="Green: ")


def k_semstamp(page):
    sees(page, left="The key allows", overview="most typical sentences")
    expect(page.locator("#right .cell.allowed")).to_have_count(16)
    choose(page, "stage", "2. Sampling")
    sees(page, left="Taken as it came", right="Rejected: the key does not allow its cluster")
    sees(page, introduction=re.compile("Margin:.*Forced:", re.DOTALL))
    choose(page, "stage", "3. Result")
    sees(page, right="In a cluster that the key allows")


def textseal(page):
    sees(page, left="u, key B", right="u, key B", introduction="Key A, key B:")
    choose(page, "stage", "2. Sampling")
    sees(page, left="Sampled plainly", right="The coin picked key")
    expect(page.locator("#right tbody tr").first).to_contain_text("winner")
    choose(page, "stage", "3. Result")
    sees(page, right="Located: characters", introduction="The p-value")


def test_every_stage_of_three_methods_at_full_length(open_tab, address):
    page = open_tab(address, "Kirchenbauer", length=512)
    sees(page, limits="does not mean that a person wrote the text")
    page.get_by_label("Prompt").fill(" ")
    sees(page, status="The prompt is empty")
    page.get_by_label("Prompt").fill(HOSTILE)
    press(page, "Run")
    walks = {"Kirchenbauer": kirchenbauer, "k-SemStamp": k_semstamp, "TextSeal": textseal}
    for method, walk in walks.items():
        choose(page, "method", method)
        choose(page, "stage", "1. Key")
        sees(page, status=f"{method} is ready")
        walk(page)
        expect(verdict(page)).to_have_text("Watermarked")
        expect(verdict(page, "left")).to_have_text("Not detected")

        choose(page, "stage", "4. Edit")
        editor = page.get_by_label("Marked text", exact=True)
        expect(editor).to_be_visible()
        saved = json.loads(download(page, "Export run").path().read_text())
        assert (saved["prompt"], saved["text"]) == (HOSTILE, editor.input_value())
        press(page, "Look-alikes")
        expect(editor).not_to_have_value(saved["text"])
        editor.fill(HOSTILE)
        sees(page, right_stage=HOSTILE)
        expect(verdict(page)).to_have_text("Inconclusive")
        assert page.evaluate("window.hit") is None
    expect(page.locator("#overview tbody tr")).to_contain_text(list(walks))
    expect(page.locator("#right-others tbody tr")).to_contain_text(list(walks)[:2])
    assert hfwm.retrace(saved, hfwm.load(download(page, "Save key").path())).text == saved["text"]
    assert str(KEY) not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_nothing_stale_passes_for_current_and_a_reload_keeps_the_form(open_tab, address):
    page = open_tab(address)
    set_parameter(page, "α (alpha)", 0.5)
    run(page, "TextSeal")
    set_parameter(page, "α (alpha)", 0.3)
    page.get_by_label("Prompt").fill("Another prompt")
    sees(page, notice="you changed: Prompt, α (alpha).", status="The form has changed")
    sees(page, right_heading=re.compile("lighthouse.*alpha = 0.5", re.DOTALL))
    expect(page.get_by_role("button", name="Export run")).to_be_disabled()
    choose(page, "method", "Gumbel")
    sees(page, right_heading="Gumbel", right_stage="Press Run", notice="you changed: Prompt.")

    choose(page, "method", "TextSeal")
    press(page, "Run again")
    sees(
        page,
        status="TextSeal is ready",
        right_heading=re.compile("Another.*alpha = 0.3", re.DOTALL),
    )
    page.reload()
    sees(page, notice="you changed: Key.")  # the one thing that is never stored
    expect(page.get_by_label("Prompt")).to_have_value("Another prompt")
    page.get_by_label("Key", exact=True).fill(str(KEY))
    sees(page, status="TextSeal is ready")


def test_the_one_verdict_is_the_search_s_and_the_command_s(
    open_tab, address, tmp_path, monkeypatch
):
    page = open_tab(address, "Kirchenbauer", length=50)
    set_parameter(page, "δ (delta)", 3)
    run(page, "Kirchenbauer")
    choose(page, "stage", "4. Edit")
    editor, words = page.get_by_label("Marked text", exact=True), PROSE.split()
    text = " ".join([*words[:500], editor.input_value().strip(), *words[500:1000]])
    editor.fill(text)
    sees(page, right_stage="Apache License")
    expect(verdict(page)).to_have_text("Watermarked")
    located = page.locator("#right .text .green.region").first
    expect(located).to_have_css("box-shadow", re.compile("232, 131, 12"))  # underlined in orange

    monkeypatch.chdir(tmp_path)
    key_file = download(page, "Save key")
    key_file.save_as(tmp_path / key_file.suggested_filename)
    (tmp_path / "text.txt").write_text(text)
    # The file names the tokenizer, and the text as a whole is not flagged.
    assert not hfwm.Detector(hfwm.load(key_file.suggested_filename)).detect(text)
    for reader, test in ((False, "plain"), (True, "entropy")):
        page.get_by_label("Read with the model").set_checked(reader)
        sees(page, right_stage=f"{test} test", left_stage=f"{test} test")
        _, *arguments = shlex.split(page.locator("#how pre").text_content())
        found = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        sees(page, right_stage=f"p = {format_p(json.loads(found.stdout)['log10_p'])} ·")


def test_typing_outlasts_runs_and_methods_and_a_cancelled_run_says_what_next(open_tab, address):
    # This run cannot end by itself, so the second visitor's must wait for it.
    endless = open_tab(address, "k-SemStamp")
    set_parameter(endless, "Margin", 1.9)
    set_parameter(endless, "Max trials", 10**9)
    press(endless, "Run")
    sees(endless, status="candidate ", right_stage="Rejected: ")

    page = open_tab(address)
    choose(page, "stage", "4. Edit")
    press(page, "Run")
    sees(page, status="Waiting for an earlier run")
    editor = page.get_by_label("Marked text", exact=True)
    editor.press_sequentially("My own words")
    press(endless, "Cancel")
    sees(endless, status="Cancelled", right_stage="Press Run to start it again")
    sees(page, status="TextSeal is ready", right_stage="My own words")
    expect(editor).to_have_value("My own words")
    expect(page.get_by_label("Unmarked text")).not_to_be_empty()

    choose(page, "method", "Gumbel")
    sees(page, right_heading="Gumbel")
    assert editor.input_value() != "My own words"
    expect(verdict(page)).to_have_text("Watermarked")
    choose(page, "method", "TextSeal")
    expect(editor).to_have_value("My own words")
    page.locator("#right").get_by_role("button", name="Restore the answer").click()
    expect(verdict(page)).to_have_text("Watermarked")


def test_narrow_screens(open_tab, address):
    page = open_tab(address)
    run(page, "TextSeal")
    for width, side_by_side in ((1024, True), (375, False)):
        page.set_viewport_size({"width": width, "height": 800})
        for stage, sign in (("1. Key", "Context"), ("2. Sampling", "winner"), ("3. Result", "z =")):
            choose(page, "stage", stage)
            sees(page, right_stage=sign)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        left, right = (page.locator(side).bounding_box() for side in ("#left", "#right"))
        assert (left["y"] == right["y"]) == side_by_side
        assert page.locator("#right .chart text").first.bounding_box()["height"] >= 12


def test_a_model_and_an_encoder_that_fail_to_load(open_tab, model_folder, centroids, tmp_path):
    missing = tmp_path / "missing"
    with serving(model_folder, replace(centroids, encoder=str(missing)), tmp_path) as address:
        page = open_tab(address, "k-SemStamp", length=40)
        page.get_by_label("Model", exact=True).fill(str(missing))
        press(page, "Run")
        sees(page, status="could not be loaded. Give a folder", right="Then press Run")
        expect(page.locator("#microscope")).not_to_contain_text("Repo id")

        page.get_by_label("Model", exact=True).fill(str(model_folder))
        press(page, "Run")
        sees(page, right="k-SemStamp could not load what it needs")
        choose(page, "method", "TextSeal")
        sees(page, status="TextSeal is ready")
        shutil.copytree(centroids.encoder, missing)
        choose(page, "method", "k-SemStamp")
        run(page, "k-SemStamp")


def test_it_answers_to_no_other_name(address):
    connection = HTTPConnection(address)
    connection.request("GET", "/", headers={"Host": "another.test"})
    assert connection.getresponse().status == 400
    connection.close()
