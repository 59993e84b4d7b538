"""The README, the docs and the examples run as written."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.main import get_command

import hfwm
from hfwm.cli import app
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.schemes.watermark import REGISTRY
from tests.helpers import KEY, ROOT

PAGES = [ROOT / "README.md", ROOT / "centroids" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def in_a_new_folder_with_a_fixed_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = iter(range(KEY, KEY + 99))
    monkeypatch.setattr(hfwm, "new_key", lambda: next(made))
    yield
    # The schemes that a page defines must not reach other tests.
    for name in [name for name, kind in REGISTRY.items() if kind.__module__ == "docs"]:
        del REGISTRY[name]


# The serving page needs its servers, and has a test of its own.
PYTHON_PAGES = [page for page in PAGES if blocks(page, "python") and page.name != "serving.md"]
# What each page must achieve, as expressions in its own names. `printed` is its output, and
# `shown` the blocks of output on the page.
OUTCOMES = {
    "README.md": [
        "printed.startswith('watermarked')",
        "hfwm.Detector(hfwm.load('watermark.json')).detect(answer).p_value == result.p_value",
    ],
    "best-of-n.md": [
        "len(ranking.candidates) == 4 >= ranking.n_distinct > 1",
        "ranking.best.reward == max(c.reward for c in ranking.candidates)",
    ],
    "corpora.md": ["list(checked['verdict']) == ['inconclusive'] * 2"],
    "detection.md": [
        "results[0].p_value == result.p_value and result.verdict == 'inconclusive'",
        "(result.test, reading.detect(text).test) == ('fitted', 'replay')",
        "best.key_fingerprint == [wm, retired][best.watermark_index].fingerprint",
    ],
    "documents.md": ["result.text == '# Thanks\\n\\nIt arrived **today**.' and 'short' in printed"],
    "evaluation.md": [
        "len(json.loads(read('report.json'))['arms']) == 3",
        "'Kirchenbauer' in read('report.html')",
        "report['TextSeal'].detected_after['Lower case'].n == 1",
    ],
    "from-transformers.md": [
        r"printed == 'watermarked\nwatermarked 0\nwatermarked 1\n'",
        "green.gamma == config.greenlist_ratio and green.delta == config.bias",
    ],
    "k-semstamp.md": [
        "applied.strategy.traces[0].steps and result.unit == 'sentence'",
        "sem.centroids == centroids != hfwm.KSemStamp(sem.key).centroids",
    ],
    "keys.md": ["detector.detect('The file names the tokenizer, so this is read.').n_scored"],
    "marking.md": [
        "ids.shape[1] == inputs.input_ids.shape[1] + 8",
        "[result.error for result in results] == [None] * 3",
        "[(r.n_marked, r.n_skipped) for r in receipts] == [(4, 4)]",
    ],
    "microscope.md": ["len(trace.steps) == 20", "'<script' not in read('evidence.html')"],
    "other-systems.md": [
        "hfwm.from_vllm(json.loads(read('vllm.json'))) == wm",
        "str(wm.key) not in read('vllm.json')",
    ],
    "own-scheme.md": ["type(wm) is CoinFlip"],
    "recipes.md": [
        "detector.detect(story) and detector.detect(fable.content)",
        "len(receipts) == 1 and receipts[0].n_marked > 0",
    ],
    "training.md": ["result.verdict == 'inconclusive' and result.n_scored > 0"],
    # Sampling differs between machines, and with it the story and its two results' figures.
    "tutorial.md": [
        "printed.startswith(shown[0] + story)",
        "shown[3] + edited in printed",
        "printed.count('watermarked: p = ') == ''.join(shown).count('watermarked: p = ') == 2",
        "detector.detect(story).p_value < detector.detect(edited).p_value",
    ],
}


@pytest.mark.real
@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda page: page.name)
def test_python_blocks(page, capsys):
    torch.manual_seed(0)
    names = {"__name__": "docs"}
    exec("\n".join(blocks(page, "python")), names)
    names |= {"printed": capsys.readouterr().out, "read": lambda name: Path(name).read_text()}
    names["shown"] = blocks(page, "text")
    for outcome in OUTCOMES[page.name]:
        assert eval(outcome, names), outcome


@pytest.mark.real
def test_command_line_page():
    [script] = blocks(ROOT / "docs" / "command-line.md", "sh")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
    out = subprocess.check_output(["bash", "-ec", script], env=environment, text=True)
    assert re.fullmatch(r'Wrote .*\nstory.txt: .*\n(  .*\n)?\{.*"test": "replay".*\}\n', out)


@pytest.mark.real
def test_quickstart(capsys):
    runpy.run_path(ROOT / "examples" / "quickstart.py")
    out = capsys.readouterr().out
    assert out.count("verdict='watermarked'") == 2
    assert "Marked: characters" in out


def test_the_documented_file_loads(tmp_path):
    (tmp_path / "wm.json").write_text(blocks(ROOT / "docs" / "formats.md", "json")[0])
    assert hfwm.load(tmp_path / "wm.json") == hfwm.TextSeal(KEY)


def test_the_documented_vectors_hold():
    page = (ROOT / "docs" / "formats.md").read_text()
    rows = re.findall(r"^\| (\d+) \| \((.*)\) \| (\d+) \| (\d+) \| (\S+) \|$", page, re.MULTILINE)
    assert rows
    for key, context, token, word, uniform in rows:
        contexts = np.array([re.findall(r"\d+", context)], np.int64)
        arguments = Key(int(key)), contexts, np.array([[int(token)]])
        assert philox.words(*arguments) == int(word)
        assert philox.uniforms(*arguments) == np.float32(uniform)
    assert f"fingerprint `{Key(KEY).fingerprint}`" in page
    assert f"derives {Key(KEY).derive('key_a').reveal()} " in page
    assert f"is the key {Key.parse('correct horse').reveal()}." in page


def test_the_command_line_page_names_every_option():
    page = (ROOT / "docs" / "command-line.md").read_text()
    shared = page.partition("`detect` and `generate` share")[2].partition("\n")[0]
    commands = dict(get_command(app).commands)
    commands |= {f"centroids {n}": own for n, own in commands.pop("centroids").commands.items()}
    for name, command in commands.items():
        [row] = re.findall(rf"^\| `{name}\b.*", page, re.MULTILINE)
        named = set(re.findall(r"-[-\w]+", row + shared * (name in ("detect", "generate"))))
        for option in command.params:
            if option.param_type_name == "option":
                assert named & {*option.opts, *option.secondary_opts}, (name, option.name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_navigation_and_the_index_have_every_page():
    nav = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert set(re.findall(r"[\w-]+\.md", str(nav))) == pages
    index = (ROOT / "docs" / "index.md").read_text()
    assert set(re.findall(r"[\w-]+\.md", index)) == pages - {"index.md"}


def test_the_changelog_begins_with_this_version():
    versions = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert versions[0] == hfwm.__version__
