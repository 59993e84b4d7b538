"""What a result says beyond its p-value: why, and by which watermarks."""

import json
import pickle

import pytest

import hfwm
from tests.helpers import KEY, PROSE, TEXTS, generate, random_ids

WM = hfwm.TextSeal(KEY)


@pytest.mark.parametrize(
    ("text", "doubt", "words"),
    [
        (PROSE[:1500], None, "would probably have shown"),
        (PROSE[:120], "too_short", "too short"),
        (TEXTS["one line"], "too_predictable", "too predictable"),
        (TEXTS["table"], "too_predictable", "too predictable"),
        (f"<think>{PROSE[:1500]}</think>Yes, it is.", "mostly_skipped", "skipped"),
    ],
    ids=lambda value: str(value)[:15],
)
def test_not_detected_is_said_only_where_a_mark_could_show(tokenizer, text, doubt, words):
    wm = hfwm.TextSeal(KEY, skip_between=[("<think>", "</think>")])
    result = hfwm.Detector(wm, tokenizer).detect(text)
    assert (result.verdict, result.doubt) == ("inconclusive" if doubt else "not_detected", doubt)
    assert words in result.explanation
    assert pickle.loads(pickle.dumps(result)).to_dict()["explanation"] == result.explanation


def test_a_reader_knows_text_that_had_no_choice(model):
    greedy = generate(model, None, n=200, do_sample=False)[0]
    sampled = generate(model, None, n=200)[0]
    prompt = [1, 5, 6]
    results = hfwm.Detector(WM, model=model).detect_batch([greedy, sampled], prompts=[prompt] * 2)
    assert [result.doubt for result in results] == ["too_predictable", None]


def test_a_stricter_rate_or_a_payload_needs_more_text():
    ids = random_ids(90)
    assert hfwm.Detector(WM).detect(ids).verdict == "not_detected"
    assert hfwm.Detector(WM, fpr=1e-9).detect(ids).doubt == "too_short"
    assert hfwm.Detector(hfwm.TextSeal(KEY, payload_bits=12)).detect(ids).doubt == "too_short"


def test_every_watermark_that_matches_is_named_with_its_passage(model):
    marks = [hfwm.SuffixCascade(KEY), hfwm.Gumbel(KEY + 1), hfwm.SynthID(KEY + 2)]
    first, last = (generate(model, marks[n], n=100)[0].tolist() for n in (0, 2))
    result = hfwm.Detector(marks).locate(first + random_ids(600) + last)
    found = {match.watermark_index: match for match in result.matches}
    assert sorted(found) == [0, 2]
    for index, start in ((0, 0), (2, 700)):
        [region] = found[index].regions
        assert (region.start, region.end) == pytest.approx((start, start + 100), abs=15)
        assert found[index].key_fingerprint == marks[index].fingerprint
        assert marks[index].fingerprint in result.html()
    assert len(json.loads(json.dumps(result.to_dict()))["matches"]) == 2


def test_long_human_text_does_not_use_up_a_later_passage(model):
    wm, human = hfwm.Unigram(KEY), random_ids(6000)
    ids = human + generate(model, wm, n=400, top_k=0)[0].tolist()
    detector = hfwm.Detector(wm)
    assert not detector.detect(ids)
    assert detector.locate(ids).regions[-1].end > 6200


def test_the_search_costs_a_wholly_marked_text_under_half_a_digit(model, wm):
    detector, ids = hfwm.Detector(wm), generate(model, wm, n=300)[0]
    assert detector.locate(ids).log10_p < detector.detect(ids).log10_p + 0.5
