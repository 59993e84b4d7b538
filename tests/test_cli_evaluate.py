"""`hfwm evaluate`."""

import json

import pytest

import hfwm
from hfwm.corpus.reading import read_prompts
from tests.helpers import KEY, PROSE
from tests.test_cli import model_folder, run  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def evaluate(run, model_folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("the license\nany work\n")

    def evaluate(*arguments, prompts="prompts.txt"):
        return run("evaluate", prompts, "--model", model_folder, "--max-new-tokens", 40, *arguments)

    return evaluate


def test_files_and_schemes_are_compared_and_saved(evaluate, model_folder, tmp_path):
    hfwm.Gumbel(KEY).save(tmp_path / "wm.json", model_folder)
    (tmp_path / "human.jsonl").write_text(3 * (json.dumps({"body": PROSE[:500]}) + "\n"))
    code, out, _ = evaluate(
        *("-w", "wm.json", "--scheme", "kirchenbauer delta=8", "--scheme", "kirchenbauer delta=0"),
        *("--human", "human.jsonl", "--text-column", "body", "--judge", model_folder),
        *("-o", "report.json", "-o", "report.html", "--fpr", 1e-5),
    )
    assert code == 0
    assert "3 human texts" in out
    arms = json.loads((tmp_path / "report.json").read_text())["arms"][1:]
    assert {arm["name"]: arm["detected"]["value"] for arm in arms} == {
        "Gumbel": 1,
        "Kirchenbauer(delta=8.0)": 1,
        "Kirchenbauer(delta=0.0)": 0,
    }
    assert "<svg" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\ufeffthe license\r\n\r\n any work\r\nleft out"),
        ("p.CSV", "\ufeffid;Prompt\r\n1;the license\r\n2;\r\n3;any work\r\n4;left out\r\n"),
        ("p.md", "the license\nany work\n"),
        ("p.jsonl", '{"text": "the license"}\n{"text": "any work"}\nleft out'),
    ],
)
def test_prompts_as_people_save_them(evaluate, monkeypatch, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    monkeypatch.setattr(
        hfwm, "evaluate", lambda _, __, marks, prompts, **___: (len(marks), prompts)
    )
    assert evaluate("--limit", 2, prompts=name)[1] == "(4, ['the license', 'any work'])\n"


def test_prompts_are_read_as_generate_reads_them(tmp_path):
    chat = [{"role": "user", "content": "Hi"}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"prompt": chat}))
    (tmp_path / "b.txt").write_bytes("one\u2028line\ntwo".encode())
    assert read_prompts(tmp_path, None, None) == [chat, "one\u2028line", "two"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "wm.json"], "is not a report"),
        (["-o", "report.pdf"], ".json or .html"),
        (["-o", "nowhere/report.json"], "no folder"),
        (["--scheme", "gumbel delta=1"], "Gumbel has no 'delta'"),
        (["--human", "missing.txt"], "missing.txt"),
        (["--temperature", 0], "above 0"),
        (["-w", "wm.json", "--seed", KEY], "must not be a watermark's key"),
    ],
)
def test_mistakes_show_before_the_model_loads(evaluate, tmp_path, arguments, cause):
    hfwm.Gumbel(KEY).save(tmp_path / "wm.json")
    code, out, errors = evaluate(*arguments, "--model", tmp_path / "no such model")
    assert (code, out) == (2, "")
    assert cause in errors


def test_answers_are_saved_and_their_rewrites_scored(evaluate, model_folder, tmp_path):
    hfwm.Gumbel(KEY).save(tmp_path / "wm.json", model_folder)
    assert evaluate("-w", "wm.json", "-o", "answers.jsonl")[0] == 0
    rows = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    rewritten = [row | {"copied": row["answer"], "replaced": PROSE[:300]} for row in rows]
    (tmp_path / "rewritten.jsonl").write_text("\n".join(map(json.dumps, rewritten)))
    assert evaluate("-w", "wm.json", "--rewrites", "rewritten.jsonl", "-o", "report.json")[0] == 0
    after = json.loads((tmp_path / "report.json").read_text())["arms"][1]["detected_after"]
    assert (after["copied"]["value"], after["replaced"]["value"]) == (1, 0)
