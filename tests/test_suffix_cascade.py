"""What is particular to `SuffixCascade`. The shared suite has the rest."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hfwm
from hfwm.detection.selection import select
from hfwm.hook.processor import MarkingProcessor
from hfwm.sampling.spans import Spans
from tests.helpers import KEY, assert_valid, fixed_law, generate, keys, tiny

WM = hfwm.SuffixCascade(KEY)
# Two common tokens and two rare ones, so that every width and every repeat comes up.
ANSWERS = st.lists(st.sampled_from([5, 999, 1000, 4321]), max_size=40)


def by_the_definition(answer):
    """The context of the next token, or None if that is sampled plainly."""
    if len(answer) < 4:
        return None
    for width in range(1 if answer[-1] >= 1000 else 2, 5):
        if all(answer[:end][-width:] != answer[-width:] for end in range(len(answer))):
            return [-1] * (4 - width) + answer[-width:]
    return None


def of_marking(processor, ids):
    ids = torch.tensor([ids], dtype=torch.long)
    is_marked = processor.is_marked(ids, torch.zeros(1, 9))
    return processor.prf_contexts(ids)[0].tolist() if is_marked else None


def of_detection(wm, answer, skipped=None):
    selection = select(wm, [np.array(answer, np.int64)], skipped)
    found = dict(zip(selection.places.tolist(), selection.contexts.tolist(), strict=True))
    return [found.get(place) for place in range(len(answer))]


@given(ANSWERS, ANSWERS)
def test_marking_and_detection_take_the_shortest_unused_context(prompt, answer):
    expected = [by_the_definition(answer[:place]) for place in range(len(answer))]
    processor = MarkingProcessor(WM, len(prompt))
    assert [of_marking(processor, prompt + answer[:at]) for at in range(len(answer))] == expected
    assert of_detection(WM, answer) == expected
    used = [tuple(context) for context in expected if context]
    assert len(set(used)) == len(used)


@given(ANSWERS, ANSWERS, ANSWERS)
def test_both_agree_around_a_skipped_span(before, inside, after):
    wm, answer = hfwm.SuffixCascade(KEY, skip_between=[(7, 8)]), [*before, 7, *inside, 8, *after]
    spans = Spans(wm.skip_between, None)
    processor = MarkingProcessor(wm, 0, spans=spans)
    skipped = spans.closed(torch.tensor(answer))[0].numpy()
    marked = [of_marking(processor, answer[:place]) for place in range(len(answer))]
    assert marked == of_detection(wm, answer, skipped)


def test_a_context_that_the_prompt_has_had_is_left_plain_only_under_all():
    prompt, answer = [1, 4321, 2], [10, 11, 12, 4321]
    whole_chat = hfwm.SuffixCascade(KEY, deduplicate_contexts="all")
    assert of_marking(MarkingProcessor(WM, 3), prompt + answer) == [-1, -1, -1, 4321]
    assert of_marking(MarkingProcessor(whole_chat, 3), prompt + answer) is None
    assert of_marking(MarkingProcessor(whole_chat, 3), [1, 2, 3, *answer]) == [-1, -1, -1, 4321]


@pytest.mark.parametrize("options", [{"voices": 1}, {}, {"payload_bits": 3, "payload": 5}])
def test_whole_answers_have_the_models_distribution_over_keys(options):
    """A Markov chain on three tokens revisits its contexts all the time."""
    tokens, length = [7, 1000, 1001], 7
    chain = torch.tensor([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.3, 0.45, 0.25]])
    scores = torch.full((1002, 1002), -torch.inf)
    scores[torch.tensor(tokens)[:, None], tokens] = chain.log()
    torch.manual_seed(0)
    seen = Counter()
    for key in keys(2500):
        processor = hfwm.SuffixCascade(key, context_width=2, **options).processor()
        ids = torch.tensor([[7]])
        for _ in range(length):
            ids = torch.cat([ids, processor(ids, scores[ids[:, -1]]).softmax(1).multinomial(1)], 1)
        seen[tuple(map(tokens.index, ids[0, 4:].tolist()))] += 1

    start = torch.linalg.matrix_power(chain, 4)[0]
    paths = list(itertools.product(range(3), repeat=4))
    chances = np.array([start[p[0]] * chain[p[:-1], p[1:]].prod() for p in paths], float)
    assert stats.chisquare([seen[p] for p in paths], 2500 * chances / chances.sum()).pvalue > 0.01


def test_it_outlasts_edits_better_than_a_context_of_four():
    model = tiny(vocab_size=8000)

    def evidence(wm):
        rows = generate(model, wm, n=100, num_return_sequences=8).numpy()
        edited = np.delete(rows, np.s_[::4], axis=1)
        return [result.is_watermarked for result in hfwm.Detector(wm).detect_batch(edited)]

    assert all(evidence(WM))
    assert not any(evidence(hfwm.Gumbel(KEY)))


@pytest.mark.parametrize("method", ["posterior", "cover"])
def test_passages_are_found_behind_text_that_has_used_their_contexts(method):
    model = fixed_law(torch.zeros(14), first=1000)
    first, second = generate(model, WM, n=150, num_return_sequences=2).tolist()
    used_up = generate(model, None, n=3000)[0].tolist()
    gap = list(range(2000, 2300))
    ids = used_up + gap + first + gap * 2 + second + gap
    result = hfwm.Detector(WM).locate(ids, method)
    found = {at for region in result.regions for at in range(region.start, region.end)}
    truth = {*range(3300, 3450), *range(4050, 4200)}
    assert len(found & truth) / len(found | truth) > (0.8 if method == "posterior" else 0.4)
    assert not hfwm.Detector(WM).detect(ids).is_watermarked


def test_the_windows_are_paid_for():
    ids = generate(fixed_law(torch.zeros(14), first=1000), None, n=700)[0]
    detectors = [hfwm.Detector(hfwm.SuffixCascade(key, voices=2)) for key in keys(300)]
    for method in ("posterior", "cover"):
        assert_valid([d.locate(ids, method).p_value for d in detectors], levels=(0.5, 0.2))
