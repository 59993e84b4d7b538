"""Several turns, tool calls and reasoning drafts."""

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import hfwm
from hfwm.hook.processor import MarkingProcessor
from hfwm.sampling.repeats import occurs, repeat_lengths, repeat_lengths_by_torch
from hfwm.sampling.spans import Spans
from tests.helpers import KEY, assert_valid, detected, generate, random_ids

OPEN, CLOSE = 1001, 1002


def marks(wm, prompt, answer, tokenizer=None):
    """Whether the step after this answer is marked."""
    scores = torch.zeros(1, 1024)
    processor = wm.processor(len(prompt), tokenizer=tokenizer)
    return not processor(torch.tensor([prompt + answer]), scores).equal(scores)


@given(st.lists(st.integers(0, 2), max_size=20), st.integers(1, 4), st.booleans(), st.randoms())
def test_both_searches_for_a_context_agree_with_a_plain_one(history, width, skips, random):
    context = random.choices(range(3), k=width)
    skipped = [skips and random.random() < 0.5 for _ in history]
    ends = [end for end, is_skipped in enumerate(skipped, 1) if not is_skipped]
    matched = [n for n in range(1, width + 1) for e in ends if history[:e][-n:] == context[-n:]]
    expected = max(matched, default=0)
    rows = [torch.tensor([row], dtype=torch.long) for row in (context, history)]
    rows.append(torch.tensor([skipped], dtype=torch.bool) if skips else None)
    assert repeat_lengths(*rows).tolist() == repeat_lengths_by_torch(*rows).tolist() == [expected]
    assert occurs(*rows).tolist() == [expected == width]


def test_all_searches_the_prompt_and_single_turn_does_not():
    prompt, answer = [9, 3, 4, 5, 6, 9], [3, 4, 5, 6]
    assert marks(hfwm.Gumbel(KEY), prompt, answer)
    assert not marks(hfwm.Gumbel(KEY), prompt, answer * 2)
    assert not marks(hfwm.Gumbel(KEY, deduplicate_contexts="all"), prompt, answer)
    assert marks(hfwm.Gumbel(KEY, deduplicate_contexts="all"), prompt, [3, 4, 5, 7])


def test_all_searches_an_encoders_prompt_too():
    wm = hfwm.Gumbel(KEY, deduplicate_contexts="all")
    marker = MarkingProcessor(wm, 1, encoder_ids=torch.tensor([[3, 4, 5, 6, 7], [8, 8, 8, 8, 8]]))
    scores = marker(torch.tensor([[0, 3, 4, 5, 6]] * 4), torch.zeros(4, 9))
    assert scores.isinf().any(1).tolist() == [False, False, True, True]


def test_spans_are_left_to_plain_sampling(make):
    wm, text = make(KEY, skip_between=[(OPEN, [CLOSE, 7])]), random_ids(30)
    assert marks(wm, [1], text)
    assert not marks(wm, [1], [*text, OPEN])
    assert not marks(wm, [1], [OPEN, *text, CLOSE])
    assert marks(wm, [1], [OPEN, *text, CLOSE, 7])


def test_a_template_may_open_a_span_but_a_mention_may_not():
    wm, text = hfwm.Gumbel(KEY, skip_between=[(OPEN, CLOSE)]), random_ids(10)
    assert not marks(wm, [1, 5, OPEN, 9], text)
    assert marks(wm, [1, 5, OPEN, 9], [CLOSE, *text])
    assert marks(wm, [1, OPEN, 5, 6, 7, 8], text)


def test_text_markers_match_however_they_are_tokenized(tokenizer):
    wm = hfwm.Gumbel(KEY, skip_between=[("<tool_call>", "</tool_call>"), ("```", "```")])

    def marked_after(text):
        return marks(wm, [1], tokenizer.encode("Let me see what I can do." + text), tokenizer)

    assert not marked_after(' <tool_call>{"name": 1}')
    assert marked_after("\n<tool_call>\n{}</tool_call>\n\nDone")
    assert not marked_after("\n```python\nx = 1")
    assert marked_after("\n```python\nx = 1\n```\nSo")


@given(st.lists(st.sampled_from(["<a>", "</a>", "<", "a", ">", " the", "/", "\n"]), max_size=12))
def test_spans_agree_with_string_search(tokenizer, parts):
    text = "".join(parts)
    ids = torch.tensor([[t for part in parts for t in tokenizer.encode(part)]], dtype=torch.long)
    inside = Spans((("<a>", "</a>"),), tokenizer).inside(ids)[0, -1]
    assert inside == (text.rfind("<a>") > text.rfind("</a>"))


@given(
    st.lists(st.lists(st.integers(1, 5), min_size=14, max_size=14), min_size=1, max_size=3),
    st.lists(
        st.tuples(*2 * [st.sampled_from([(1,), (2,), (1, 2), (2, 2), (3, 1, 2)])]), max_size=2
    ),
    st.integers(0, 6),
)
def test_the_cpu_finds_the_spans_that_other_devices_do(rows, pairs, answer_start):
    spans, ids = Spans(tuple(pairs), None), torch.tensor(rows)
    for start in (answer_start, answer_start + 3 * torch.arange(len(rows))[:, None]):
        assert spans.inside(ids, start).equal(spans.inside_by_torch(ids, start))


def test_text_markers_find_their_tokenizer_or_say_so(writer, tokenizer):
    wm = hfwm.TextSeal(KEY, skip_between=[("<think>", "</think>")])
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        generate(writer, wm)
    assert detected(hfwm.TextSeal(KEY), generate(writer, wm, tokenizer=tokenizer))
    pipe = hf.pipeline("text-generation", model=writer, tokenizer=tokenizer)
    with wm.apply(pipe):
        outputs = pipe(["Go", "Go<think>"], max_new_tokens=60, return_full_text=False)
    results = hfwm.Detector(wm, tokenizer).detect_batch(o[0]["generated_text"] for o in outputs)
    assert [result.is_watermarked for result in results] == [True, False]


@pytest.mark.parametrize("skip_between", [[], [(OPEN, CLOSE)]])
def test_the_answer_is_detected_without_its_draft(model, make, skip_between):
    wm = make(KEY, skip_between=skip_between)

    class Think(hf.LogitsProcessor):
        def __call__(self, input_ids, scores):
            scores[:, [OPEN, CLOSE]] = -torch.inf
            if forced := {3: OPEN, 40: CLOSE}.get(input_ids.shape[1]):
                scores[:, forced] = 1e4
            return scores

    ids = generate(model, wm, n=140, logits_processor=[Think()])[0].tolist()
    assert detected(wm, [ids[ids.index(CLOSE) + 1 :]])


def test_a_skipped_draft_does_not_use_up_the_answers_contexts():
    wm, text = hfwm.Gumbel(KEY, skip_between=[(OPEN, CLOSE)]), random_ids(10)
    assert marks(wm, [1], [OPEN, *text, CLOSE, *text[:6]])


def test_the_detector_leaves_out_closed_spans_only():
    detector = hfwm.Detector(hfwm.Gumbel(KEY, skip_between=[(OPEN, CLOSE)]))
    text, call = random_ids(20), random_ids(30, seed=1)
    result = detector.detect([*text, OPEN, *call, CLOSE])
    assert [unit.reason for unit in result.units] == ["context"] * 4 + [None] * 17 + [
        "skipped"
    ] * 31
    assert detector.detect([OPEN, *text]).n_scored == 17
    assert detector.detect([*call, CLOSE, *text]).n_scored == 20  # the template opened it


def test_a_stray_fence_neither_stops_marking_nor_hides_text():
    wm, text = hfwm.Gumbel(KEY, skip_between=[(OPEN, OPEN)]), random_ids(60)
    assert marks(wm, [1, OPEN, 5, OPEN, 9], text)
    block = [OPEN, *random_ids(9, 1), OPEN]
    assert hfwm.Detector(wm).detect(text + block).n_scored == 57
    assert hfwm.Detector(wm).detect([OPEN, *text, *block]).n_scored == 68


@pytest.mark.parametrize("pairs", [("<a", "a>"), [("<a>",)], [("", "x")], [(1.5, 2)], [(-1, 2)], 5])
def test_bad_markers_are_refused(pairs):
    with pytest.raises(ValueError, match="pairs"):
        hfwm.Gumbel(KEY, skip_between=pairs)


def test_a_closer_without_an_opener_hides_no_answer(model, make):
    wm = make(KEY, skip_between=[(OPEN, CLOSE)])
    [answer] = generate(model, wm, n=150, suppress_tokens=[OPEN, CLOSE]).tolist()
    draft = [token for token in random_ids(400) if token not in (OPEN, CLOSE)]
    detector = hfwm.Detector(wm)
    alone = detector.detect(answer)
    for text in ([*answer, CLOSE], [*draft, CLOSE, *answer]):
        # Both readings are tried, which doubles the p-value.
        assert detector.detect(text).log10_p < 0.85 * alone.log10_p < -3
        assert detector.locate(text).is_watermarked


def test_trying_both_readings_keeps_the_p_value_valid():
    texts = np.random.default_rng(0).integers(1000, 2**31, size=(4000, 61))
    texts[:, 50] = CLOSE
    results = hfwm.Detector(hfwm.Gumbel(KEY, skip_between=[(OPEN, CLOSE)])).detect_batch(texts)
    assert_valid([result.p_value for result in results])
