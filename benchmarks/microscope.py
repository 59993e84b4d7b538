"""How quickly views are made and edits scored: python benchmarks/microscope.py DATA"""

import shutil
import statistics
import sys
from pathlib import Path

from common import (
    KEY,
    SAMPLING,
    SMALL,
    describe_machine,
    heading,
    load,
    median_seconds,
    read_rows,
    row,
)
from playwright.sync_api import expect, sync_playwright

import hfwm
from hfwm.strategies.answers import answers

# From the editor's input event to the first frame that shows the new text, scored.
EDIT = """async ([text, word]) => {
    const editor = document.querySelector("#right-editor"), start = performance.now();
    editor.value = text;
    editor.dispatchEvent(new Event("input", {bubbles: true}));
    while (!document.querySelector("#right-stage").textContent.includes(word))
        await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""

model, tokenizer = load(SMALL)
wm = hfwm.TextSeal(KEY)
rows = read_rows(Path(sys.argv[1]), "human")
prose = "\n\n".join(entry["text"] for entry in rows if entry["lang"] == "en")
ids = tokenizer.encode(prose[:600_000], verbose=False)
describe_machine()

heading("Views", "Tokens", "detect, ms", "and a notebook's view", "and the whole page")
detector = hfwm.Detector(wm, tokenizer)
for length in (300, 100_000):
    text = tokenizer.decode(ids[:length])
    arms = {
        "detect": lambda text=text: detector.detect(text),
        "notebook": lambda text=text: detector.detect(text).view(),
        "page": lambda text=text: detector.detect(text).html(),
    }
    row(len(ids[:length]), *(f"{1000 * s:.1f}" for s in median_seconds(arms, 3).values()))

heading("16 tokens of TextSeal", "generate, ms", "trace, ms")
settings = {"max_new_tokens": 16, **SAMPLING}
arms = {
    "generate": lambda: answers(model, tokenizer, ["Tell me a story."], wm, **settings),
    "trace": lambda: hfwm.trace(model, tokenizer, "Tell me a story.", wm, **settings),
}
row(*(f"{1000 * s:.0f}" for s in median_seconds(arms, 3).values()))

heading("An edit of 300 tokens, three detectors", "Edit", "Median, ms", "Slowest, ms")
server = hfwm.open_microscope(model, tokenizer)
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(server.local_url)
    page.get_by_text("Sampling settings").click()
    page.get_by_label("New tokens").fill("16")
    for method in ("Kirchenbauer", "k-SemStamp", "TextSeal"):
        page.locator("#method").get_by_text(method, exact=True).click()
        page.get_by_role("button", name="Run", exact=True).click()
        expect(page.locator("#status")).to_contain_text(f"{method} is ready", timeout=300_000)
    page.locator("#stage").get_by_text("4. Edit").click()
    expect(page.locator("#right-others")).to_contain_text("k-SemStamp", timeout=60_000)
    for name, stride, count in (("A new text pasted", 300, 5), ("One word changed", 0, 20)):
        times = []
        for turn in range(count):
            start = turn * stride
            word = f"word{turn}x{stride}"
            text = f"{word} {tokenizer.decode(ids[start : start + 300])}"
            times.append(page.evaluate(EDIT, [text, word]))
            page.wait_for_timeout(100)
        row(name, f"{statistics.median(times):.0f}", f"{max(times):.0f}")
server.close()
