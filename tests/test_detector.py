import hashlib
import json

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hfwm
from hfwm.limits import MAX_LENGTH
from tests.helpers import BOS, EOS, KEY, PAD, PROSE, TEXTS, assert_valid, generate, keys, random_ids


def test_200_marked_tokens_are_detected_with_defaults(wm, make, writer, tokenizer):
    text = tokenizer.decode(generate(writer, wm, n=200)[0])
    result = hfwm.Detector(wm, tokenizer).detect(text)
    assert (result.verdict, result.is_watermarked) == ("watermarked", True)
    assert result.test == ("fitted" if "replay" in wm.tests else "plain")
    assert result.p_value == pytest.approx(10**result.log10_p)
    assert result.z_score > 4
    assert hfwm.Detector(make(KEY + 1), tokenizer).detect(text).verdict == "not_detected"


def test_p_values_are_valid_on_prose_code_and_repetitive_text(make, tokenizer):
    documents = [np.array(tokenizer.encode(text)) for text in TEXTS.values()]
    detectors = (hfwm.Detector(make(key)) for key in keys(600))
    results = [[r.p_value for r in detector.detect_batch(documents)] for detector in detectors]
    for p_values in zip(*results, strict=True):
        assert_valid(p_values)
        assert np.mean(p_values) < 0.65


def test_p_values_are_valid_in_the_far_tail_of_short_texts(wm):
    documents = np.random.default_rng(0).integers(2**31, size=(60_000, wm.context_width + 8))
    p_values = [result.p_value for result in hfwm.Detector(wm).detect_batch(documents)]
    assert_valid(p_values, levels=(1e-2, 1e-3, 1e-4))


def test_continuous_p_values_are_uniform():
    documents = np.random.default_rng(0).integers(2**31, size=(5000, 30))
    results = hfwm.Detector(hfwm.TextSeal(KEY)).detect_batch(documents)
    assert stats.kstest([result.p_value for result in results], "uniform").pvalue > 0.01


def test_a_text_scores_the_same_alone_and_in_a_batch(wm, tokenizer, monkeypatch):
    monkeypatch.setattr("hfwm.detection.inputs.GROUP_LENGTH", 5000)
    texts = [PROSE[7 * n : 12 * n] for n in range(100)] + [random_ids(30), []]
    detector = hfwm.Detector(wm, tokenizer)
    assert detector.detect_batch(texts) == [detector.detect(text) for text in texts]
    assert detector.detect_batch([]) == []


def test_padded_rows_score_as_they_do_alone(wm, tokenizer):
    ids = random_ids(70)
    rows = [[PAD] * 75, [BOS] + [PAD] * 74, [PAD] * 4 + [BOS, *ids], [*ids, EOS] + [PAD] * 4]
    rows, detector = torch.tensor(rows), hfwm.Detector(wm, tokenizer)
    alone = [detector.detect(""), detector.detect([BOS]), *detector.detect_batch([ids, ids])]
    assert [result.verdict for result in alone[:2]] == ["inconclusive"] * 2
    assert [(r.p_value, r.n_scored) for r in alone[:2]] == [(1, 0)] * 2
    assert detector.detect_batch(rows, attention_mask=rows != PAD) == alone
    assert detector.detect_batch({"input_ids": rows, "attention_mask": rows != PAD}) == alone
    assert detector.detect_batch(rows) == alone
    assert detector.detect_batch(rows)[2].units[0].start == 5
    of_ids = hfwm.Detector(wm)
    assert of_ids.detect_batch(rows, rows > EOS)[2].score == of_ids.detect(ids).score


@given(st.lists(st.lists(st.integers(0, 3), max_size=40), max_size=4), st.integers(1, 5))
def test_each_repeat_counts_once(documents, width):
    for scheme, length in ((hfwm.Gumbel, width), (hfwm.Kirchenbauer, width + 1)):
        results = hfwm.Detector(scheme(KEY, context_width=width)).detect_batch(documents)
        for ids, result in zip(documents, results, strict=True):
            distinct = {tuple(ids[at : at + length]) for at in range(len(ids) - width)}
            assert result.n_scored == len(distinct)


def test_log_p_does_not_underflow(wm):
    ids = torch.zeros(1, 4, dtype=torch.long)
    for _ in range(1500):
        scores = wm.processor(0)(ids, torch.zeros(1, 3000))
        ids = torch.cat([ids, (scores + torch.rand(3000) / 100).argmax(1, keepdim=True)], 1)
    result = hfwm.Detector(wm).detect(ids)
    assert -np.inf < result.log10_p < -250
    json.dumps(result.to_dict(), allow_nan=False)


def test_units_add_up_and_point_into_the_text(wm, tokenizer):
    text = "Grüße, 世界! " + TEXTS["one line"][:200]
    result = hfwm.Detector(wm, tokenizer).detect(text)
    assert "units" not in vars(result)
    offsets = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
    assert [(unit.start, unit.end) for unit in result.units] == offsets
    assert sum(unit.counted for unit in result.units) == result.n_scored
    assert sum(unit.evidence for unit in result.units) == pytest.approx(result.score)
    assert result.units[-5].reason == "repeat"


def test_to_dict_records_how_the_result_came_about(wm, tokenizer):
    record = hfwm.Detector(wm, tokenizer, fpr=0.01).detect(PROSE).to_dict()
    assert json.loads(json.dumps(record)) == record
    assert record["text_sha256"] == hashlib.sha256(PROSE.encode()).hexdigest()
    assert (record["fpr"], record["key_fingerprint"]) == (0.01, wm.fingerprint)
    assert (record["scheme"], record["versions"]["hfwm"]) == (wm.name, hfwm.__version__)
    assert "Apache" not in str(record)


def test_short_contexts_carry_a_caveat():
    marks = [hfwm.Unigram(KEY), hfwm.Kirchenbauer(KEY, seeding="selfhash"), hfwm.TextSeal(KEY)]
    assert [bool(hfwm.Detector(wm).detect([1]).caveat) for wm in marks] == [True, True, False]


def test_the_prompt_is_never_scored(wm, writer, tokenizer):
    prompt, answer = PROSE[:1500], tokenizer.decode(generate(writer, wm, n=100)[0])
    detector = hfwm.Detector(wm, tokenizer)
    alone, whole = detector.detect(answer), detector.detect(prompt + answer, prompt=prompt)
    assert whole.log10_p == alone.log10_p == detector.detect(answer, prompt=prompt).log10_p
    assert whole.units[0].start == len(prompt)
    prompt_ids = tokenizer.encode(prompt)
    [from_ids] = detector.detect_batch(
        [prompt_ids + tokenizer.encode(answer)], prompts=[prompt_ids]
    )
    assert from_ids.log10_p == alone.log10_p
    row = [PAD, BOS, *prompt_ids, *tokenizer.encode(answer)]
    others = [
        detector.detect(row, prompt=prompt),
        detector.detect("\ufeff" + prompt + answer, prompt=prompt_ids),
    ]
    assert {result.log10_p for result in others} == {alone.log10_p}
    of_ids, mask = hfwm.Detector(wm), np.array(row) != PAD
    [masked] = of_ids.detect_batch([row], [mask], prompts=[[PAD, BOS, *prompt_ids]])
    assert masked.log10_p == of_ids.detect(tokenizer.encode(answer)).log10_p


def test_the_tokenizers_last_call_does_not_truncate_detection(other_tokenizer):
    expected = len(set(other_tokenizer.encode(PROSE)))
    other_tokenizer(["a", "b c"], truncation=True, max_length=8, padding="max_length")
    assert hfwm.Detector(hfwm.Unigram(KEY), other_tokenizer).detect(PROSE).n_scored == expected


def test_a_tokenizer_without_offsets_still_detects():
    tokenizer = hf.ByT5Tokenizer()
    detector = hfwm.Detector(hfwm.TextSeal(KEY), tokenizer)
    assert detector.detect(PROSE[:99]).score == detector.detect(tokenizer.encode(PROSE[:99])).score


def test_several_watermarks_name_the_match_and_pay_for_the_search(wm, model):
    others = [hfwm.Gumbel(KEY + 1), hfwm.SynthID(KEY + 2)]
    ids = generate(model, wm, n=100)
    for check in (hfwm.Detector.detect, hfwm.Detector.locate):
        alone, among = check(hfwm.Detector(wm), ids), check(hfwm.Detector([*others, wm]), ids)
        assert (among.watermark_index, among.key_fingerprint) == (2, wm.fingerprint)
        assert among.log10_p == pytest.approx(alone.log10_p + np.log10(3))


def test_p_values_stay_valid_over_many_watermarks():
    detector = hfwm.Detector([hfwm.Gumbel(key) for key in keys(10)])
    documents = np.random.default_rng(0).integers(2**31, size=(2000, 30))
    assert_valid([result.p_value for result in detector.detect_batch(documents)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.detect("text"), "tokenizer"),
        (lambda d: d.detect(None), "string or one row"),
        (lambda d: d.detect(b"text"), "string or one row"),
        (lambda d: d.detect([1.5]), "integer"),
        (lambda d: d.detect(["a", "b"]), "detect_batch"),
        (lambda d: d.detect([[1], [2]]), "detect_batch"),
        (lambda d: d.detect([1, -100]), "-100"),
        (lambda d: d.detect("a" * (MAX_LENGTH + 1)), "at most"),
        (lambda d: d.detect_batch("text"), "use detect"),
        (lambda d: d.detect_batch([[1, 2]], attention_mask=[[1]]), "same shape"),
        (lambda d: d.detect_batch([[1, 2]], prompts=[[1], [2]]), "one prompt for each"),
        (lambda d: d.detect([1], prompt=[{"role": "user"}]), "apply_chat_template"),
        (lambda d: d.locate([1], method="best"), "posterior"),
        (lambda d: hfwm.Detector("wm.json"), "hfwm.load"),
        (lambda d: hfwm.Detector(d.watermarks, fpr=5), "fpr"),
        (lambda d: hfwm.Detector(d.watermarks, test="z"), "plain"),
        (lambda d: hfwm.Detector(d.watermarks, test="replay"), "model="),
        (lambda d: hfwm.Detector(d.watermarks, 5), "tokenizer"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(hfwm.Detector(hfwm.TextSeal(KEY)))


def test_a_result_is_true_only_if_it_is_watermarked(model):
    detector = hfwm.Detector(wm := hfwm.TextSeal(KEY))
    results = detector.detect_batch([generate(model, wm)[0], random_ids(99), []])
    assert [(r.verdict, bool(r)) for r in results] == [
        *(("watermarked", True), ("not_detected", False), ("inconclusive", False))
    ]


def test_results_share_nothing_that_can_change():
    detector, ids = hfwm.Detector(hfwm.TextSeal(KEY)), np.array([random_ids(60)] * 2)
    first, second = detector.detect_batch(ids)
    expected = detector.detect(ids[0].tolist()).export(reveal=True)
    first.provenance["x"] = first.provenance["versions"]["x"] = first.to_dict()["versions"]["y"] = 1
    ids[:] = 0
    assert second.export(reveal=True) == expected
    assert "x" not in second.provenance | detector.detect([]).provenance["versions"]
    assert second._unit_scores.values.base is None


def test_marks_with_the_same_prf_values_are_said_to_be_alike():
    for twins in [
        (hfwm.Gumbel(KEY), hfwm.RandomizedGumbel(KEY)),
        (hfwm.TextSeal(KEY), hfwm.TextSeal2(KEY)),
        (hfwm.Kirchenbauer(KEY), hfwm.Kirchenbauer(KEY, delta=1)),
    ]:
        with pytest.warns(UserWarning, match="can't be told apart"):
            assert "can't be told apart" in hfwm.Detector(twins).detect([1]).caveat
    assert hfwm.Detector([hfwm.Gumbel(KEY), hfwm.TextSeal(KEY)]).detect([1]).caveat is None


def test_a_long_text_is_tokenized_in_pieces_with_the_same_result(tokenizer, monkeypatch):
    detector, text = hfwm.Detector(hfwm.TextSeal(KEY), tokenizer), "\ufeffGrüße\r\n" + PROSE
    whole = detector.detect(text)
    monkeypatch.setattr("hfwm.detection.documents.PIECE_LENGTH", 1500)
    monkeypatch.setattr("hfwm.detection.documents.GROUP_LENGTH", 2000)
    [_, in_pieces, _] = detector.detect_batch(["", text, "狐" * 4000])
    assert in_pieces == whole
    assert in_pieces.units == whole.units


def test_a_text_of_too_many_tokens_is_refused_before_it_is_all_tokenized(tokenizer, monkeypatch):
    monkeypatch.setattr("hfwm.detection.documents.MAX_LENGTH", 1000)
    with pytest.raises(ValueError, match="1,000 tokens at most"):
        hfwm.Detector(hfwm.TextSeal(KEY), tokenizer).detect("狐" * 999)
