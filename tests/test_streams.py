"""Voices and payloads, which every token scheme has."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

import hfwm
from hfwm.detection.selection import select
from hfwm.prf import philox
from hfwm.prf.streams import MAX_PAYLOAD_BITS, with_streams
from tests.helpers import BOS, KEY, ROUTES, assert_valid, generate, keys, random_ids, tiny

PROMPTS = [[BOS, 5], [BOS, 6], [BOS, 7]]
# Varied, so that even one green list has many tokens to count. Heat would water down its delta.
FREE = {"top_k": 0, "n": 250}


def payloads(wm, rows, **options):
    return [result.payload for result in hfwm.Detector(wm, **options).detect_batch(rows)]


def voices(wm, rows):
    def best(ids):
        selection = select(wm, [np.asarray(ids)])
        return (
            wm.prf_values_by_stream(selection.contexts, selection.tokens, wm.all_streams())[0]
            .sum(0)
            .argmax()
        )

    return [best(ids) for ids in rows]


def test_each_row_carries_its_own_payload_by_every_route(model, make):
    wm = make(KEY, payload_bits=6, voices=2)
    tagged = wm.with_payload([0, 63, 17])
    first, *others = (
        generate(model, tagged, r, PROMPTS, num_return_sequences=2, **FREE) for r in ROUTES
    )
    assert all(first.equal(other) for other in others)
    assert payloads(wm, first) == [0, 0, 63, 63, 17, 17]


@pytest.mark.parametrize("wrong", ["42", b"ab", {3: 9}, {5, 1}, True, 1.0, [1, "2"]])
def test_a_payload_is_a_whole_number(wrong):
    with pytest.raises(TypeError, match="whole number"):
        hfwm.Gumbel(KEY, payload_bits=8).with_payload(wrong)


def test_queued_work_never_gets_the_next_customers_payload():
    model, wm = tiny(), hfwm.Gumbel(KEY, payload_bits=4)
    answer = partial(generate, model, None, route=None, **FREE)
    with ThreadPoolExecutor(1) as pool:
        with wm.with_payload(1).apply(model):
            assert payloads(wm, pool.submit(answer).result()) == [1]
            queued = partial(copy_context().run, answer)
        with wm.with_payload(2).apply(model):
            with pytest.raises(RuntimeError, match="somebody else's"):
                pool.submit(queued).result()
            assert payloads(wm, answer()) == [2]


def test_the_z_score_allows_for_the_streams_that_were_tried():
    detector = hfwm.Detector(hfwm.Gumbel(KEY, payload_bits=14))
    results = detector.detect_batch([random_ids(200, seed) for seed in range(10)])
    assert min(result.units[-1].running_z for result in results) > 3.5
    assert max(result.z_score for result in results) < 3.5


def test_voices_do_not_tell_two_marks_with_payloads_apart():
    one, four = (hfwm.Gumbel(KEY, payload_bits=4, voices=n) for n in (1, 4))
    assert one.shares_prf_values(four)
    assert not hfwm.Gumbel(KEY).shares_prf_values(hfwm.Gumbel(KEY, voices=4))


@pytest.mark.parametrize("test", ["plain", "fitted", "entropy", "replay"])
@pytest.mark.parametrize("scheme", [hfwm.SuffixCascade, hfwm.TextSeal, hfwm.TextSeal2])
def test_every_test_finds_it_among_thousands(model, tokenizer, scheme, test):
    wm = scheme(KEY, payload_bits=12)
    ids = generate(model, wm.with_payload(2711), n=100)
    assert payloads(wm, ids, tokenizer=tokenizer, model=model, test=test) == [2711]


def test_it_holds_under_beams_assistants_and_strategies(model, tokenizer):
    green = hfwm.Kirchenbauer(KEY, payload_bits=4, voices=4)
    beams = {
        "num_beams": 3,
        "do_sample": False,
        "no_repeat_ngram_size": 1,
        "num_return_sequences": 2,
    }
    rows = generate(model, green.with_payload([1, 2, 3]), prompt=PROMPTS, **beams)
    assert payloads(green, rows) == [1, 1, 2, 2, 3, 3]

    wm = hfwm.SuffixCascade(KEY, payload_bits=4)
    for route in ROUTES:
        assert payloads(
            wm, generate(model, wm.with_payload(9), route, assistant_model=tiny(seed=1))
        ) == [9]
    best = hfwm.BestOfN(tokenizer, lambda completion_ids: map(sum, completion_ids), n=3)
    rows = generate(
        model,
        wm.with_payload([4, 5, 6]),
        prompt=PROMPTS,
        custom_generate=best,
        num_return_sequences=2,
    )
    assert payloads(wm, rows) == [4, 4, 5, 5, 6, 6]


def test_untagged_and_unmarked_text_name_nobody(model, make):
    wm = make(KEY, payload_bits=4)
    rows = [generate(model, make(KEY), **FREE)[0], random_ids(250), []]
    assert payloads(wm, rows) == [None] * 3
    assert not hfwm.Detector(make(KEY)).detect(generate(model, wm.with_payload(0), **FREE))


def test_the_p_value_covers_every_voice_and_payload(make):
    texts = np.random.default_rng(0).integers(2**31, size=(300, 90))
    for options in ({"voices": 8}, {"voices": 4, "payload_bits": 5}):
        results = hfwm.Detector(make(KEY, **options)).detect_batch(texts)
        assert_valid([result.p_value for result in results], levels=(0.3, 0.03))


def test_each_bit_doubles_the_p_value_and_a_wider_watermark_reads_a_narrower_ones_text(model):
    narrow, wide = (hfwm.Gumbel(KEY, payload_bits=bits) for bits in (3, 8))
    ids = generate(model, narrow.with_payload(5))
    first, second = (hfwm.Detector(wm).detect(ids) for wm in (narrow, wide))
    assert (first.payload, second.payload) == (5, 5)
    assert second.log10_p - first.log10_p == pytest.approx(5 * np.log10(2))
    assert first.to_dict()["payload"] == 5


@pytest.mark.parametrize("bits", [2, 8])
@pytest.mark.parametrize("scheme", [hfwm.SuffixCascade, hfwm.TextSeal, hfwm.Kirchenbauer])
def test_locate_gives_each_passage_its_own(model, scheme, bits):
    wm = scheme(KEY, payload_bits=bits)
    first, second = generate(model, wm.with_payload([3, 1]), prompt=PROMPTS[:2], n=200).tolist()
    result = hfwm.Detector(wm).locate(random_ids(500) + first + random_ids(300, 1) + second)
    assert [region.payload for region in result.regions] == [3, 1]
    assert [(r.start, r.end) for r in result.regions] == pytest.approx(
        np.array([(500, 700), (1000, 1200)]), abs=30
    )
    assert result.payload in (3, 1)


def test_voices_are_equally_likely_and_best_of_n_takes_them_in_turn(model, tokenizer):
    wm = hfwm.SuffixCascade(KEY, voices=4)
    counts = Counter(voices(wm, generate(model, wm, n=30, num_return_sequences=200)))
    assert stats.chisquare([counts[voice] for voice in range(4)]).pvalue > 0.01
    best = hfwm.BestOfN(tokenizer, lambda completion_ids: map(sum, completion_ids), n=4)
    generate(model, wm, prompt=PROMPTS, n=30, custom_generate=best)
    for ranking in best.rankings:
        assert sorted(voices(wm, [c.ids for c in ranking.candidates])) == [0, 1, 2, 3]


def test_a_hand_written_loop_keeps_one_voice_for_each_answer(model):
    wm = hfwm.SuffixCascade(KEY, payload_bits=2)
    processor, answers = wm.with_payload(2).processor(1), []
    torch.manual_seed(0)
    for _ in range(6):
        ids = torch.tensor([[BOS]])
        for _ in range(30):
            ids = torch.cat([ids, processor(ids, torch.zeros(1, 999)).softmax(1).multinomial(1)], 1)
        answers.append(ids[0, 1:])
    assert payloads(wm, answers) == [2] * 6
    assert len(set(voices(wm, answers))) > 1


@pytest.mark.parametrize("width", [1, 4])
def test_the_quick_search_hashes_as_marking_does(width):
    rng, key = np.random.default_rng(0), hfwm.Gumbel(keys(1)[0]).secret
    contexts, tokens = rng.integers(-1, 2**31, size=(5, width)), rng.integers(2**31, size=(5, 1))
    streams = np.array([0, 7, 2**28 + 3])
    one_by_one = [
        philox.uniforms(key, with_streams(contexts, np.full(5, s)), tokens) for s in streams
    ]
    assert np.array_equal(
        philox.uniforms_by_stream(key, contexts, tokens, streams), np.hstack(one_by_one)
    )


def test_files_hold_them_and_stay_as_they_were_without(make, tmp_path):
    wm = make(KEY, payload_bits=5, voices=3)
    for saved in (wm, wm.with_payload(np.int64(7)), wm.with_payload(torch.tensor([1, 2]))):
        assert hfwm.loads(saved.file_text()) == saved
    assert "payload" not in make(KEY).file_text()
    assert ("voices" in make(KEY).parameters) == (make is hfwm.SuffixCascade)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda wm, model: generate(model, wm), "with_payload"),
        (lambda wm, model: wm.apply(model), "with_payload"),
        (lambda wm, model: wm.processor(), "with_payload"),
        (lambda wm, model: wm.with_payload(16), "0 to 15"),
        (lambda wm, model: wm.with_payload([1, -1]), "0 to 15"),
        (lambda wm, model: wm.with_payload([]), "0 to 15"),
        (lambda wm, model: generate(model, wm.with_payload([1, 2])), "1 rows, but 2 payloads"),
        (lambda wm, model: hfwm.TextSeal(KEY).with_payload(1), "payload_bits"),
        (lambda wm, model: hfwm.TextSeal(KEY, payload_bits=MAX_PAYLOAD_BITS + 1), "equal to 20"),
        (lambda wm, model: hfwm.TextSeal(KEY, voices=256, payload_bits=20), "voices"),
        (lambda wm, model: wm.to_vllm("never"), "vLLM cannot"),
    ],
)
def test_what_cannot_be_carried_is_refused(model, use, message):
    with pytest.raises(ValueError, match=message):
        use(hfwm.TextSeal(KEY, payload_bits=4), model)
