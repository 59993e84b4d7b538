"""A trace records the real run, changes nothing in it, and can be run again from its export."""

import html
import json
import math
from dataclasses import replace

import pytest
import torch
import transformers as hf

import hfwm
from hfwm.results.sentence_trace import SentenceStep
from hfwm.strategies.answers import answer_ids
from tests.helpers import KEY, PAD, fixed_law, generate, tiny

PROMPT = "the <script>alert(1)</script> work"
SETTINGS = [
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
    {"top_k": 0, "typical_p": 0.8, "repetition_penalty": 1.3},
]


def run(model, tokenizer, wm, n=30, **settings):
    return hfwm.trace(model, tokenizer, PROMPT, wm, max_new_tokens=n, **settings)


def plainly(model, tokenizer, wm, n=30, **settings):
    return generate(model, wm, prompt=[tokenizer.encode(PROMPT)], n=n, **settings)[0].tolist()


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_trace_has_the_tokens_of_generate(writer, tokenizer, wm, settings):
    trace = run(writer, tokenizer, wm, seed=3, **settings)
    assert trace.ids == plainly(writer, tokenizer, wm, seed=3, **settings)
    assert trace.text == tokenizer.decode(trace.ids)
    assert trace.detection == hfwm.Detector(wm, tokenizer).detect(trace.text)
    plain = hfwm.Detector(wm, tokenizer, test="plain").detect(trace.text)
    for step, unit in zip(trace.steps, plain.units, strict=True):
        assert step.chosen.after > 0
        if unit.counted:
            assert step.chosen.evidence == pytest.approx(unit.evidence)


def test_unmarked_greedy_ended_and_two_part_runs(model, tokenizer):
    wm, state = hfwm.Kirchenbauer(KEY), torch.get_rng_state()
    baseline = run(model, tokenizer, None)
    assert torch.get_rng_state().equal(state)
    assert baseline.ids == plainly(model, tokenizer, None)
    assert run(model, tokenizer, None, eos_token_id=baseline.ids[5]).ids == baseline.ids[:6]
    greedy = {"do_sample": False}
    assert run(model, tokenizer, wm, **greedy).ids == plainly(model, tokenizer, wm, **greedy)
    sizes = {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": PAD}
    t5 = tiny(hf.T5ForConditionalGeneration, hf.T5Config, **sizes)
    assert run(t5, tokenizer, wm).ids == plainly(t5, tokenizer, wm)
    with pytest.raises(ValueError, match="one answer"):
        run(model, tokenizer, wm, num_return_sequences=2)


def test_the_chances_shown_are_the_distributions_sampled_from(tokenizer):
    logits, moments = torch.tensor([1.0, 0.5, 0.0, -1.0]), []
    wm = hfwm.Kirchenbauer(KEY, gamma=0.5)
    watch = {"temperature": 0.5, "on_step": lambda step, moment: moments.append(moment)}
    trace = run(fixed_law(logits), tokenizer, wm, **watch)
    assert [step.marked for step in trace.steps] == [False] * 4 + [True] * 26
    for step, moment in list(zip(trace.steps, moments, strict=True))[4:]:
        green = torch.tensor([option.numbers[0] < 0.5 for option in step.likeliest])
        assert [option.evidence for option in step.likeliest] == green.tolist()
        for name, delta in (("before", 0), ("after", 2)):
            expected = ((logits + delta * green) / 0.5).softmax(0).tolist()
            assert [getattr(o, name) for o in step.likeliest] == pytest.approx(expected)
        stronger = moment.under(replace(wm, delta=5)).probabilities()[0, 10:14]
        assert torch.allclose(stronger, ((logits + 5 * green) / 0.5).softmax(0))


def test_the_routed_key_is_the_one_that_won_the_race(tokenizer):
    wm = hfwm.TextSeal(KEY, alpha=0.5, context_width=2)
    trace = run(fixed_law([0.0, 0.1, 0.2, 0.3, 0.4, 0.5]), tokenizer, wm, n=80)
    seen = set()
    for at, step in enumerate(trace.steps[2:], 2):
        context = tuple(trace.ids[at - 2 : at])
        assert step.marked == (context not in seen) == (step.route is not None)
        seen.add(context)
        if step.marked:
            times = {o.id: -math.log(o.numbers[step.route]) / o.before for o in step.likeliest}
            assert min(times, key=times.get) == step.chosen.id
    assert {step.route for step in trace.steps} == {None, 0, 1}


def test_the_baseline_and_kirchenbauer_share_a_random_stream(writer, tokenizer):
    unbiased = run(writer, tokenizer, hfwm.Kirchenbauer(KEY, delta=0))
    assert unbiased.ids == run(writer, tokenizer, None).ids


def test_without_reveal_a_token_trace_shows_nothing_that_the_key_decided(writer, tokenizer, wm):
    trace = run(writer, tokenizer, wm, n=12)

    def blank(option):
        return replace(option, after=0.5, numbers=(0.5,) * len(option.numbers), evidence=0.5)

    steps = [
        replace(s, chosen=blank(s.chosen), likeliest=tuple(map(blank, s.likeliest)), lifted=())
        for s in trace.steps
    ]
    blanked = replace(trace, steps=tuple(replace(step, route=None) for step in steps))
    assert (blanked._repr_html_(), blanked.export()) == (trace._repr_html_(), trace.export())
    assert repr(blanked.steps) == repr(trace.steps)
    revealed = trace.html(reveal=True) + json.dumps(trace.export(reveal=True))
    assert "With the mark" in revealed
    assert str(KEY) not in revealed


def test_a_sentence_trace_is_the_samplers_and_hides_its_rejects(novelist, tokenizer, sem):
    trace = run(novelist, tokenizer, sem, n=60)
    torch.manual_seed(0)
    [ids] = answer_ids(novelist, tokenizer, [PROMPT], sem, max_new_tokens=60)
    assert trace.text == tokenizer.decode(ids)

    def blank(candidate):
        words = "" if candidate.outcome == "rejected" else candidate.text
        return replace(candidate, text=words, reason="", explanation="", details={})

    steps = (SentenceStep(tuple(map(blank, step.candidates))) for step in trace.steps)
    blanked = replace(trace, steps=tuple(steps))
    assert (blanked._repr_html_(), blanked.export()) == (trace._repr_html_(), trace.export())
    assert repr(blanked.steps) == repr(trace.steps)
    candidates = [candidate for step in trace.steps for candidate in step.candidates]
    assert len(candidates) > len(trace.steps)
    assert all(candidate.text in trace.html(reveal=True) for candidate in candidates)


def test_a_view_has_the_prompt_as_text(writer, novelist, tokenizer, sem):
    for trace in (run(writer, tokenizer, None), run(novelist, tokenizer, sem)):
        assert html.escape(PROMPT) in trace.view().html
        assert "<script" not in trace.view(reveal=True).html
    chat = [{"role": "system", "content": "Be <brief>"}, {"role": "user", "content": "Hi"}]
    view = replace(trace, provenance=trace.provenance | {"prompt": chat}).html()
    assert "<b>System:</b> Be &lt;brief&gt;" in view


def test_a_saved_run_and_its_key_give_the_run_again(writer, tokenizer, wm, tmp_path):
    trace = run(writer, tokenizer, wm, n=12, seed=7, **SETTINGS[1])
    trace.save(tmp_path / "run.json")
    assert hfwm.retrace(tmp_path / "run.json", KEY, writer, tokenizer) == trace


def test_a_run_that_cannot_be_repeated_says_why(novelist, model, tokenizer, sem, tmp_path):
    saved = run(novelist, tokenizer, sem).export()
    assert hfwm.retrace(saved, sem, novelist, tokenizer).text == saved["text"]
    for change, key, writer, message in [
        ({}, KEY + 1, novelist, "This run has key"),
        ({}, None, novelist, "needs its key"),
        ({}, replace(sem, centroids=replace(sem.centroids, margin=0.3)), novelist, "centroids"),
        ({}, sem, model, "came out differently"),
        ({"version": 2}, sem, novelist, "newer format"),
        ({"settings": {"trust_remote_code": True}}, sem, novelist, "trust_remote_code"),
    ]:
        with pytest.raises(ValueError, match=message):
            hfwm.retrace(saved | change, key, writer, tokenizer)
    sem.save(tmp_path / "key.json")
    (tmp_path / "cut.json").write_text(json.dumps(saved)[:99])
    for name in ("key.json", "cut.json"):
        with pytest.raises(ValueError, match="not a saved trace"):
            hfwm.retrace(tmp_path / name, KEY)


def test_retrace_takes_the_watermark_file_for_its_key(writer, tokenizer, tmp_path):
    wm = hfwm.TextSeal(KEY, alpha=0.3)
    wm.save(tmp_path / "key.json")
    trace = hfwm.trace(writer, tokenizer, "Hi", wm, max_new_tokens=12)
    for key in (tmp_path / "key.json", str(tmp_path / "key.json")):
        assert hfwm.retrace(trace.export(), key, writer, tokenizer) == trace
    with pytest.raises(FileNotFoundError, match=r"missing\.json"):
        hfwm.retrace(trace.export(), "missing.json", writer, tokenizer)
