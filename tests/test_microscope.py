"""What the microscope shows and keeps, without a browser."""

import re
import threading
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest

import hfwm
from hfwm.microscope import stages
from hfwm.microscope.study import BASELINE, METHODS, RememberingEncoder, Setup
from hfwm.microscope.visitor import Visitor
from tests.helpers import KEY, PROSE

SETUP = Setup("tiny", "the work", 0, 40, 1.0, 50, 1.0)


@pytest.fixture
def visit(novelist, tokenizer, centroids):
    def visit(method, visitor=None, setup=SETUP, key=str(KEY), wait=True):
        visitor = visitor or Visitor()
        visitor.begin(setup, key, 2.0, centroids)
        job = visitor.start(visitor.study, method, lambda name: (novelist, tokenizer))
        if wait:
            job.join()
            assert not job.error
        return visitor

    return visit


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_every_stage_on_both_sides(visit, method):
    study = visit(method).study
    last, first = stages.steps(study, method)
    for name in (BASELINE, method):
        shown = set()
        for stage in stages.STAGES[:3]:
            for step in (1, first, last, last + 1):
                focus = stages.Focus(method, stage, step, None, 2.0, step == last)
                shown.add(html := stages.pane(study, name, focus))
                assert "problem" not in html
                assert str(KEY) not in html
        assert len(shown) >= 3
        text = study.runs[name].trace.text
        expected = hfwm.Detector(study.watermark(method), study.tokenizer).detect(text)
        assert f"p = {expected.p_value:.2g} " in stages.scores(study, method, text)


def test_moving_delta_runs_the_step_again(visit):
    study = visit("Kirchenbauer").study

    def green_shares(delta):
        focus = stages.Focus("Kirchenbauer", stages.SAMPLING, 9, None, delta, False)
        html = stages.pane(study, "Kirchenbauer", focus)
        return [int(share) for share in re.search(r"from (\d+)% to (\d+)%", html).groups()]

    before, after = green_shares(2)
    assert green_shares(0) == [before, before]
    assert before < after <= green_shares(9)[1] == 100


def test_the_baseline_stays_until_its_setup_changes(visit):
    visitor = visit("TextSeal")
    baseline, marked = visitor.trace(BASELINE), visitor.trace("TextSeal")
    visit("TextSeal", visitor, key="")
    assert visitor.trace(BASELINE) is baseline
    assert visitor.trace("TextSeal").text != marked.text
    visit("TextSeal", visitor, replace(SETUP, seed=1))
    assert visitor.trace(BASELINE).text != baseline.text


def test_a_second_run_shows_the_baseline_while_it_waits(visit, centroids):
    visitor = visit("TextSeal")
    visitor.begin(SETUP, "", 2.0, centroids)
    focus = stages.Focus("TextSeal", stages.KEY, 1, None, 2.0, False)
    assert visitor.trace(BASELINE).text in stages.pane(visitor.study, BASELINE, focus)


def test_a_whole_temperature_as_browsers_send_it(visit):
    visitor = visit("TextSeal", setup=replace(SETUP, temperature=2))
    assert visitor.trace("TextSeal").provenance["settings"]["temperature"] == 2


def test_a_trace_names_what_is_wrong(novelist, tokenizer):
    wm, trace = hfwm.TextSeal(KEY), partial(hfwm.trace, novelist, tokenizer, max_new_tokens=6)
    with pytest.raises(TypeError, match="one watermark"):
        trace("a", [wm])
    with pytest.raises(ValueError, match="no chat"):
        trace(["a", "b"], wm)
    with pytest.raises(ValueError, match="watermarking_config"):  # it would be labelled unmarked
        trace("a", None, watermarking_config=wm)
    run = trace("a", wm).export()
    del run["parameters"]
    with pytest.raises(ValueError, match='no "parameters"'):
        hfwm.retrace(run, wm)


def test_visitors_at_once_have_their_own_keys_and_repeatable_runs(visit, novelist, tokenizer):
    blank = Visitor()
    visitors = [visit("TextSeal", deepcopy(blank), key="", wait=False) for _ in range(3)]
    for visitor in visitors:
        visitor.job.join()
    assert len({visitor.study.key for visitor in visitors}) == 3
    for visitor in visitors:
        trace = visitor.trace("TextSeal")
        assert hfwm.retrace(trace.export(), visitor.study.key, novelist, tokenizer) == trace


def test_cancelling_stops_the_model_and_keeps_no_half_run(visit, novelist):
    visitor, calls, begun = Visitor(), [], threading.Event()

    def count(*_):
        begun.wait()
        calls.append(None)
        if len(calls) == 45:
            visitor.cancel()

    with novelist.register_forward_hook(count):
        visit("Kirchenbauer", visitor, wait=False)
        begun.set()
        visitor.job.join()
    assert len(calls) == 45
    assert "Cancelled" in visitor.job.outcome()
    with pytest.raises(ValueError, match="no finished run"):
        visitor.export("Kirchenbauer")
    assert len(visit("Kirchenbauer", visitor).trace("Kirchenbauer").steps) == 40


def test_bad_input_is_named_and_costs_nothing(visit):
    visitor = visit("TextSeal")
    study = visitor.study
    for change, message in [({"prompt": " "}, "empty"), ({"seed": None}, "seed")]:
        with pytest.raises(ValueError, match=message):
            visit("TextSeal", visitor, replace(SETUP, **change))
    assert visitor.study is study
    assert "100,000 characters" in stages.scores(study, "TextSeal", "a" * 100_001)
    assert stages.scores(study, "k-SemStamp", "").count("Inconclusive") == 4
    visit("TextSeal", visitor, replace(SETUP, prompt="\x01" * 9000), wait=False).job.join()
    assert "do not fit" in visitor.job.outcome()


def test_an_edit_encodes_only_the_sentence_that_changed(sem):
    encoder, read = sem.centroids.open_encoder(), []

    class Counting:
        def encode(self, sentences, **settings):
            read.append(len(sentences))
            return encoder.encode(sentences, **settings)

    detector = hfwm.Detector(replace(sem, encoder=RememberingEncoder(Counting())))
    detector.detect(PROSE[:3000])
    edited = PROSE[:3000].replace("Licensor", "Lender", 1)
    assert detector.detect(edited) == hfwm.Detector(sem).detect(edited)
    assert read[-1] == 1 < read[-2]
