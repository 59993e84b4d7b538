"""k-SemStamp's test, its centroids and its files."""

import json
import math
import pickle
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import hfwm
from hfwm.cli import app
from hfwm.detection.verdicts import Setup, build_detection
from hfwm.semantic.fitting import directions
from hfwm.semantic.sentences import split
from hfwm.stats.subsets import table_sum_pmf
from tests.helpers import CORPUS, KEY, TEXTS, assert_valid, generate, keys, static_encoder


@pytest.fixture(scope="module")
def marked(novelist, sem, tokenizer):
    sampler = hfwm.SentenceSampler(sem, tokenizer)
    return tokenizer.decode(generate(novelist, None, n=200, custom_generate=sampler)[0])


def judged(sem, clusters):
    score = sem.score_clusters(np.array(clusters, int))
    return build_detection(Setup.of(sem, "exact", 1e-3, {}), score, "")


@given(st.lists(st.lists(st.integers(0, 6), min_size=4, max_size=4), max_size=3), st.integers(1, 3))
def test_the_law_is_that_of_all_valid_sets(table, size):
    sums = Counter(map(sum, product(*([*map(sum, combinations(row, size))] for row in table))))
    expected = [sums[score] / sums.total() for score in range(max(sums) + 1)]
    assert table_sum_pmf(table, size) == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["change", "paper"])
def test_p_values_hold_however_the_text_repeats(sem, rule):
    texts = [*TEXTS.values(), "The first of two long lines. And here comes the other one. " * 40]
    paths = [sem.clusters([text[a:b] for a, b in split(text)])[0] for text in texts]
    marks = [replace(sem, key=key, rule=rule) for key in keys(400)]
    for path in paths:
        assert_valid([np.exp(mark.score_clusters(path).log_p) for mark in marks])


def test_every_valid_set_is_equally_likely(sem):
    sets = Counter(tuple(replace(sem, key=key).valid[3].nonzero()[0]) for key in keys(2100))
    assert set(sets) == set(combinations([0, 1, 2, 4, 5, 6, 7], 2))
    assert 65 < min(sets.values()) <= max(sets.values()) < 135


def test_evidence_is_capped_and_short_texts_are_inconclusive(sem):
    sem = next(s for s in (replace(sem, key=k) for k in keys(99)) if s.valid.any(0).all())
    rng, path = np.random.default_rng(0), [0]
    for _ in range(2000):
        path.append(rng.choice(sem.valid[path[-1]].nonzero()[0]))
    assert judged(sem, path).log10_p == pytest.approx(-len(set(path)) * math.log10(21))
    assert judged(sem, path[:3]).verdict == judged(sem, [4] * 50).verdict == "inconclusive"
    assert judged(sem, [0, 1] * 50).verdict == "inconclusive"
    assert judged(sem, rng.integers(8, size=50)).verdict == "not_detected"


def test_the_papers_rule_gives_the_papers_z_score(sem):
    result = judged(replace(sem, rule="paper"), [4] * 49)
    assert result.n_scored == 48
    assert result.z_score == pytest.approx((result.score - 12) / 3)
    assert result.p_value >= 0.25


def test_batches_ids_prompts_and_damage(sem, marked, tokenizer):
    detector, prompt = hfwm.Detector(sem, tokenizer), "Please write some sentences for me. " * 3
    alone = detector.detect(marked)
    assert alone.is_watermarked
    assert [(u.start, u.end) for u in alone.units] == split(marked)
    assert alone.units[0].reason == "first"
    damaged = "\ufeff" + marked.replace(". ", ".\r\n").replace("o", "о").replace(" a", "\xa0a")
    results = detector.detect_batch(["", damaged, "Hi.", tokenizer.encode(marked), marked])
    assert [r.verdict for r in results[:3:2]] == ["inconclusive"] * 2
    assert results[4] == alone
    assert results[1].p_value == results[3].p_value == alone.p_value
    assert detector.detect(prompt + marked, prompt=prompt).p_value == alone.p_value
    assert "sentence" in alone._repr_html_()


def test_beside_a_token_watermark(sem, marked, tokenizer):
    result = hfwm.Detector([hfwm.TextSeal(KEY), sem], tokenizer).detect(marked)
    assert result.watermark_index == 1
    assert result.p_value == pytest.approx(2 * hfwm.Detector(sem).detect(marked).p_value)


def test_a_saved_watermark_carries_its_centroids(sem, marked, tmp_path):
    sem.centroids.save(tmp_path / "centroids.json")
    unusual = hfwm.KSemStamp(KEY, centroids=tmp_path / "centroids.json", margin=0.3, max_trials=5)
    unusual.save(tmp_path / "wm.json")
    (tmp_path / "centroids.json").unlink()
    loaded = hfwm.load(tmp_path / "wm.json")
    assert loaded == unusual
    result = pickle.loads(pickle.dumps(hfwm.Detector(loaded))).detect(marked)
    assert result.p_value == hfwm.Detector(sem).detect(marked).p_value
    assert str(KEY) not in repr(sem) + json.dumps(result.to_dict())
    with pytest.raises(RuntimeError, match="pickle"):
        hfwm.Detector(pickle.loads(pickle.dumps(sem)))


def test_another_encoder_is_refused(sem, marked, tokenizer):
    with pytest.raises(ValueError, match="Encoder mismatch"):
        hfwm.Detector(replace(sem, encoder=static_encoder(tokenizer, seed=1)))
    detector = hfwm.Detector(replace(sem, encoder=static_encoder(tokenizer)))
    assert pickle.loads(pickle.dumps(detector)).detect(marked).is_watermarked


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"splitter": 2}, "splitter 2"),
        ({"format": "other"}, "not a centroid file"),
        ({"mean": {"shape": [1], "float32": "AAAAAA=="}}, "damaged"),
        ({"centers": None}, "damaged"),
    ],
)
def test_a_bad_centroid_file_is_refused_by_name(centroids, tmp_path, change, cause):
    (tmp_path / "c.json").write_text(json.dumps(centroids.to_dict() | change))
    with pytest.raises(ValueError, match=cause):
        hfwm.Centroids.load(tmp_path / "c.json")


def test_the_map_keeps_what_neither_topic_nor_rewording_moves():
    rng, axes = np.random.default_rng(0), np.eye(4)
    groups = [rng.normal(size=(8, 4)) + 5 * rng.normal() * axes[0] for _ in range(200)]
    kept = np.abs(directions(groups, 3 * rng.normal(size=(500, 1)) * axes[1], 2, 1.0))
    assert kept[:2].max() < 0.1 < 0.5 < kept[2:].max(0).min()


def test_fitting(encoder, tokenizer):
    plain = hfwm.fit_centroids(CORPUS, encoder, dimensions=None, n_clusters=5, max_sentences=900)
    assert len(plain) == 5
    assert (plain.projection.size, plain.centers.shape) == (0, (5, 24))
    assert hfwm.Centroids.from_dict(plain.to_dict()) == plain
    own = hfwm.fit_centroids(iter(CORPUS), static_encoder(tokenizer), clearing=0.5)
    sentences = [text[a:b] for text in CORPUS for a, b in split(text)]
    _, margins = hfwm.KSemStamp(KEY, centroids=own).clusters(sentences)
    assert (margins >= own.margin).mean() == pytest.approx(0.5, abs=0.02)
    assert len(hfwm.fit_centroids([" ".join(CORPUS)], encoder, max_sentences=300)) == 8
    with pytest.raises(ValueError, match="at least 80 different sentences"):
        hfwm.fit_centroids([TEXTS["one line"]] * 9, encoder)


def test_from_a_corpus_to_a_watermark_file_by_commands(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in CORPUS))
    pair = ("The ferry left before dawn.", "Before sunrise the boat had gone.")
    (tmp_path / "pairs.csv").write_text("a,b\n" + ",".join(pair))
    fit = f"centroids fit docs.jsonl -o c.json --paraphrases pairs.csv --encoder {encoder}"
    for command in (fit, "keygen -o wm.json --scheme k-semstamp --set centroids=c.json"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert hfwm.load("wm.json").centroids == hfwm.fit_centroids(CORPUS, encoder, paraphrases=[pair])
    assert "exists" in str(CliRunner().invoke(app, fit).exception)
