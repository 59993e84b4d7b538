"""Walks `hfwm microscope` in a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from http.client import HTTPConnection

import pytest
import torch
import transformers as hf
from playwright.sync_api import expect, sync_playwright

import hfwm
from tests.helpers import KEY, tiny

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")
ATTACK = "<script>window.hit=1</script><img src=x onerror=window.hit=1> ${window.hit=1} {{7}}"
expect.set_options(timeout=120_000)


@pytest.fixture
def address(tokenizer, word_ids, centroids, tmp_path):
    """The command, serving a saved model that writes words and full stops."""
    model = tiny(hf.PhiForCausalLM, hf.PhiConfig)
    with torch.no_grad():
        model.lm_head.weight *= 0.3
        model.lm_head.bias[:], model.lm_head.bias[word_ids] = -99, 0
        model.lm_head.bias[tokenizer.encode(".")] = 2.3
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    centroids.save(tmp_path / "centroids.json")
    options = ["--model", tmp_path, "--centroids", tmp_path / "centroids.json", "--no-browser"]
    command = [sys.executable, "-m", "hfwm", "microscope", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield re.search(r"http://(127\.0\.0\.1:\d+)/", server.stdout.readline())[1]
        finally:
            server.kill()


@pytest.fixture
def open_tab(address):
    """Opens the page. Any request that is not for it is blocked, and fails the test."""
    elsewhere = re.compile(rf"^(?!(blob:)?http://{re.escape(address)}/|data:)")
    requested, errors = [], []
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[no_names])
        context = browser.new_context(viewport={"width": 1440, "height": 1000})
        context.set_default_timeout(120_000)
        context.route(elsewhere, lambda route: route.abort())
        context.on("request", lambda request: requested.append(request.url))
        context.on("weberror", lambda error: errors.append(error.error))

        def open_tab():
            page = context.new_page()
            page.goto(f"http://{address}/")
            expect(page.locator("#right")).to_contain_text("Press Run")
            return page

        yield open_tab
        browser.close()
    assert requested
    assert (list(filter(elsewhere.match, requested)), errors) == ([], [])


def choose(page, group, name):
    page.locator(f"#{group}").get_by_text(name, exact=True).click()


def sees(page, **texts):
    for name, text in texts.items():
        expect(page.locator(f"#{name.replace('_', '-')}")).to_contain_text(text)


def set_number(page, label, value):
    page.get_by_label(f"number input for {label}").fill(str(value))


def download(page, button):
    with page.expect_download() as pending:
        page.get_by_role("button", name=button).click()
    return pending.value.path()


def kirchenbauer(page):
    sees(page, left="γ = 0.25", right="shares the baseline's random stream")
    page.locator('#right [data-step="12"]').click()
    expect(page.locator("#left .current")).to_have_attribute("data-step", "12")
    for colour, sign in (("green", "<"), ("red", "≥")):
        token = page.locator(f"#right [data-token] .{colour}").last
        name = token.inner_text()
        token.click()
        expect(page.locator("#right .sum")).to_contain_text(
            re.compile(rf"{re.escape(name)}.*{sign} γ")
        )
    choose(page, "stage", "2. Sampling")
    sees(page, left="plain random draw", right="δ = 2 takes green")
    set_number(page, "δ", 99)
    sees(page, right="δ = 10 takes green")
    set_number(page, "δ", 9)
    sees(page, right=re.compile(r"δ = 9 takes green from \d+% to 100%"))
    choose(page, "stage", "3. Result")
    sees(page, right="scored tokens are green")


def k_semstamp(page):
    sees(page, left="The key allows", right="cannot share")
    expect(page.locator("#right .cell.allowed")).to_have_count(16)
    choose(page, "stage", "2. Sampling")
    sees(page, left="Taken as it came", right="Rejected: the key does not allow its cluster")
    choose(page, "stage", "3. Result")
    sees(page, right="In a cluster that the key allows")


def textseal(page):
    sees(page, left="u, key B", right="u, key B")
    choose(page, "stage", "2. Sampling")
    sees(page, left="plain random draw", right="The coin picked key")
    choose(page, "stage", "3. Result")
    sees(page, right="Located: characters")
    page.get_by_label("Read with the model").check()
    sees(page, left="replay test", right="replay test")


def test_every_stage_of_the_three_methods(open_tab, address, sem):
    page = open_tab()
    sees(page, limits="does not mean that a person wrote the text")
    page.get_by_label("Prompt").fill(" ")
    for button, problem in (("Run", "The prompt is empty"), ("Save key", "No key is in use")):
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.get_by_text(problem)).to_be_visible(timeout=20_000)
    page.get_by_label("Prompt").fill(ATTACK)
    page.get_by_role("button", name="Sampling").click()
    set_number(page, "New tokens", 180)
    page.get_by_label("Key", exact=True).fill(str(KEY))
    page.get_by_role("button", name="Run", exact=True).click()
    walks = {"Kirchenbauer": kirchenbauer, "k-SemStamp": k_semstamp, "TextSeal": textseal}
    for method, walk in walks.items():
        choose(page, "method", method)
        choose(page, "stage", "1. Key")
        sees(page, status=f"{method} is ready")
        walk(page)
        expect(page.locator("#right .verdict b")).to_have_text("Watermarked")
        expect(page.locator("#left .verdict b")).not_to_have_text("Watermarked")

        choose(page, "stage", "4. Edit")
        rows, editor = page.locator("#right-scores tbody tr"), page.locator("#right-side textarea")
        expect(rows).to_contain_text(list(walks))
        expect(rows.filter(has_text="Watermarked")).to_contain_text([method])
        expect(editor).to_be_visible()
        expect(page.locator("#knobs")).to_be_hidden()
        run = json.loads(download(page, "Export run").read_text())
        assert (run["prompt"], run["text"]) == (ATTACK, editor.input_value())
        assert hfwm.retrace(run, hfwm.load(download(page, "Save key"))).text == run["text"]
        editor.fill(ATTACK)
        sees(page, right_scores=ATTACK)
        expect(rows.filter(has_text="Watermarked")).to_have_count(0)
        assert page.evaluate("window.hit") is None
    assert str(KEY) not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")

    # A second visitor starts afresh, sees progress and cancels. The first one loses nothing.
    other = open_tab()
    choose(other, "method", "k-SemStamp")
    other.get_by_role("button", name="Sampling").click()
    set_number(other, "New tokens", 512)
    other.get_by_role("button", name="Run", exact=True).click()
    sees(other, status="candidate ")
    other.get_by_role("button", name="Cancel").click()
    sees(other, status="Cancelled")
    page.bring_to_front()
    choose(page, "method", "Kirchenbauer")
    sees(page, status=f"Kirchenbauer is ready, under key {sem.fingerprint}", right_scores=ATTACK)

    connection = HTTPConnection(address)
    connection.request("GET", "/", headers={"Host": "another.test"})
    assert connection.getresponse().status == 400
    connection.close()
