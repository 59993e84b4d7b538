"""Wording that unmarked texts share must not flag them together."""
# ruff: noqa: F401, F811 (fixtures)

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import hfwm
from hfwm.corpus.tasks import DetectTask
from tests.helpers import KEY, PROSE, generate, keys
from tests.test_cli import model_folder, run
from tests.test_corpus import ALONE, DETECT, interrupt, read, write

TEMPLATE = PROSE[:400]


@pytest.fixture(scope="module")
def letters(tokenizer, word_ids):
    words = np.random.default_rng(0).choice(word_ids, (200, 2, 15))
    return [f"Dear{tokenizer.decode(a)}, {TEMPLATE}{tokenizer.decode(b)}" for a, b in words]


@pytest.fixture(scope="module")
def unlucky(tokenizer):
    """A watermark under which the template by itself is nearly flagged."""
    marks = map(hfwm.TextSeal, keys(9999))
    return next(
        wm for wm in marks if 1e-3 < hfwm.Detector(wm, tokenizer).detect(TEMPLATE).p_value < 3e-3
    )


@pytest.fixture
def marked(run, unlucky, model_folder, writer, tokenizer, monkeypatch):
    monkeypatch.setattr(DetectTask, "is_batch_full", lambda self, rows, characters: rows >= 50)
    unlucky.save("wm.json", model_folder)
    return tokenizer.decode(generate(writer, unlucky, n=100)[0])


def check(run, texts, *options):
    write("in.jsonl", [{"text": text} for text in texts])
    _, out, err = run(*ALONE, "in.jsonl", "--json", *options)
    return [json.loads(line) for line in out.splitlines()], err


def flags(rows):
    return [row["is_watermarked"] for row in rows]


def test_a_hit_stands_only_without_the_shared_wording(run, letters, marked):
    texts = [*letters, TEMPLATE[:200] + marked + TEMPLATE[200:]]
    before, _ = check(run, texts, "--independent")
    after, summary = check(run, texts)
    assert sum(flags(before)) > 10
    assert flags(after) == [False] * 200 + [True]
    assert f"{sum(flags(before)) - 1} of the unflagged scored high only on wording" in summary
    for old, new in zip(before, after, strict=True):
        assert new["log10_p"] >= old["log10_p"] if old["is_watermarked"] else new == old


def test_copies_and_excerpts_of_marked_text_stay_flagged(run, letters, marked):
    words = marked.split(" ")
    excerpts = [" ".join(words[:8]), *[" ".join(words[20:30])] * 5]
    rows, _ = check(run, [*[marked] * 100, *excerpts, *letters[:20]])
    assert all(flags(rows[:100]))


def test_the_rows_do_not_depend_on_workers_or_resuming(run, letters, marked):
    write("in.jsonl", [{"text": text} for text in [*letters, marked]])
    run(*ALONE, "in.jsonl", "-o", "whole.csv")
    interrupt(run, *ALONE, "in.jsonl", "-o", "out.csv", after=2)
    assert "resuming" in run(*DETECT, "in.jsonl", "-o", "out.csv", "--workers", 2)[2]
    assert read("out.csv") == read("whole.csv")
    assert [row["verdict"] for row in read("out.csv")].count("watermarked") == 1


def test_boilerplate_does_the_same_for_one_document(run, letters, marked, unlucky, tokenizer):
    hit = letters[[*map(bool, hfwm.Detector(unlucky, tokenizer).detect_batch(letters))].index(True)]
    detector = pickle.loads(pickle.dumps(hfwm.Detector(unlucky, tokenizer, boilerplate=[TEMPLATE])))
    result = detector.detect(hit)
    assert (result.verdict, result.doubt) == ("inconclusive", "mostly_skipped")
    assert result.units[100].reason == "boilerplate"
    assert detector.detect(TEMPLATE + marked).is_watermarked

    Path("template.txt").write_text(TEMPLATE)
    out = run(*DETECT, "--boilerplate", "template.txt", stdin=hit.encode())[1]
    assert out.startswith("inconclusive")
    assert "mostly skipped" in out
    with pytest.raises(TypeError, match="list of texts"):
        hfwm.Detector(unlucky, tokenizer, boilerplate=TEMPLATE)
