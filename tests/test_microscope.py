"""What the microscope shows and keeps, asked for as its script asks, but without a browser."""

import html
import json
import re
import threading
from dataclasses import replace
from functools import partial

import pytest
import torch

import hfwm
from hfwm.evaluation.edits import DESCRIPTIONS
from hfwm.microscope import runs
from hfwm.microscope.checker import CachingEncoder
from hfwm.microscope.controls import controls_of, one_line
from hfwm.microscope.server import Server
from hfwm.schemes.registry import marking_schemes
from hfwm.views.formats import format_p
from tests.helpers import KEY, PROSE, fixed_law, static_encoder

STAGES = ("key", "sampling", "result", "edit")
SCHEMES = [scheme for scheme in marking_schemes() if scheme.__module__.startswith("hfwm.")]


class Tab:
    """One visitor's form. Like the page's script, it sends all of it with every request."""

    def __init__(self, server, method, length=40, **form):
        page = server.open_page()
        self.server, self.page = server, page["html"]
        model = html.unescape(re.search(r'list="models" value="(.*?)"', self.page)[1])
        self.form = {"visitor": page["visitor"], "model": model, "prompt": "the work"}
        self.form |= {"key": str(KEY), "method": method, "sampling": sampling(length), **form}

    @property
    def record(self):
        return self.server.visitor(self.form["visitor"]).record

    @property
    def marked(self):
        return self.record.marked[self.form["method"]]

    def press(self, action, **changes):
        self.form |= changes
        return self.server.redraw(self.form | {"action": action})

    def run(self, action="run", **changes):
        self.press(action, **changes)
        for run in self.record.runs if self.record else ():
            run.wait()
        return self

    def look(self, **changes):
        return self.press("look", **changes)

    def read(self, region, **changes):
        return words(self.look(**changes)["regions"].get(region, ""))

    def download(self, name):
        return self.server.make_file({"name": name, "form": self.form})


def sampling(length, **more):
    return {"max_new_tokens": str(length), "temperature": "1", "top_p": "1", **more}


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def assert_has_every_stage(tab, wm, tokenizer):
    """Each side shows four different things, and the verdict is that of the library's detector."""
    tab.run()
    assert f"{wm.title} is ready" in tab.read("status")
    assert tab.marked.watermark == wm
    detector = hfwm.Detector(wm, tokenizer)
    for side, text in tab.look()["answers"].items():
        shown = set()
        for stage in STAGES:
            typed = {side: text[10:]} if stage == "edit" else {}
            for step in (1, 999, None):
                screen = tab.look(stage=stage, step=step, reader=step == 999, typed=typed)
                assert not re.search(f'class="problem|{KEY}', str(screen["regions"]))
            shown.add(pane := words(screen["regions"][f"{side}-stage"]))
            if stage in ("result", "edit"):
                check = detector.locate if wm.unit == "token" else detector.detect
                assert f"p = {format_p(check(typed.get(side, text)).log10_p)} " in pane
        assert len(shown - {""}) == 4


@pytest.fixture
def server(novelist, tokenizer, centroids):
    return Server(novelist, tokenizer, centroids)


@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.name)
def test_every_method_has_every_stage_on_both_sides(server, tokenizer, centroids, scheme):
    wm = scheme(KEY, **{"centroids": centroids} if "centroids" in scheme.parameter_names() else {})
    # As the page sends them when it opens.
    defaults = {name: control.default for name, control in controls_of(scheme).items()}
    assert_has_every_stage(Tab(server, wm.name, parameters={wm.name: defaults}), wm, tokenizer)


@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.name)
def test_every_method_explains_itself_and_each_of_its_parameters(scheme):
    controls = controls_of(scheme)
    assert controls.keys() == set(scheme.parameter_names()) - {"centroids"}
    assert all(control.help.endswith(".") for control in controls.values())
    assert 20 < len(one_line(scheme)) < 250


def test_parameters_come_from_their_controls(server, tokenizer):
    gamma, margin = controls_of(hfwm.Kirchenbauer)["gamma"], controls_of(hfwm.KSemStamp)["margin"]
    assert (gamma.label, gamma.range_in_words) == ("γ (gamma)", "above 0, under 1")
    assert (margin.parse(""), margin.parse(".5")) == (None, 0.5)
    texts = {"gamma": "0.5", "after_filters": "yes", "seeding": "selfhash", "context_width": "2"}
    texts |= {"skip_between": '[["<a>", "</a>"]]', "voices": "2", "payload_bits": "3"}
    tab = Tab(server, "kirchenbauer", 90, parameters={"kirchenbauer": texts | {"payload": "5"}})
    values = {"gamma": 0.5, "after_filters": True, "seeding": "selfhash", "context_width": 2}
    values |= {"skip_between": [("<a>", "</a>")], "voices": 2, "payload_bits": 3, "payload": 5}
    assert_has_every_stage(tab, hfwm.Kirchenbauer(KEY, **values), tokenizer)
    assert "with the payload 5." in tab.read("right-stage", stage="result")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": " "}, "The prompt is empty"),
        ({"model": str(KEY)}, "looks like a key"),
        ({"sampling": sampling(40, seed="")}, "Seed must be a whole number"),
        ({"sampling": sampling(513)}, "less than or equal to 512"),
        ({"key": str(2**64)}, "numeric key"),
        ({"parameters": {"textseal": {"alpha": "2"}}}, "alpha: Input should be less than"),
        ({"parameters": {"textseal": {"skip_between": "[["}}}, "written as JSON"),
        ({"parameters": {"textseal": {"payload_bits": "2"}}}, "need a payload"),
        ({"parameters": {"textseal": {"payload_bits": "20", "payload": "1"}}}, "fewer bits"),
    ],
)
def test_a_mistake_is_named_and_costs_nothing(server, change, message):
    tab = Tab(server, "textseal", 16).run()
    record = tab.record
    screen = tab.press("run", **change)
    assert message in words(screen["regions"]["status"])
    assert str(KEY) not in str(screen)
    assert tab.record is record
    assert screen["is_stale"]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"prompt": "another"}, "Prompt"),
        ({"model": "/no/such/folder"}, "Model"),
        ({"key": ""}, "Key"),
        ({"sampling": sampling(16, seed="1")}, "Seed"),
        ({"sampling": sampling(16, temperature="2")}, "Temperature"),
    ],
)
def test_nothing_stale_is_called_ready_exported_or_added_to(server, change, name):
    tab = Tab(server, "textseal", 16).run()
    form = dict(tab.form)
    assert f"you changed: {name}." in tab.read("notice", **change)
    assert "ready" not in tab.read("status")
    assert "“the work”" in tab.read("right-heading")
    assert all("problem" in tab.download(name) for name in ("run", "baseline", "key"))
    tab.run("open", method="gumbel")
    assert list(tab.record.marked) == ["textseal"]
    assert "Press Run" in tab.read("right-stage")
    assert tab.look(**form)["can_export"]


def test_a_run_keeps_only_the_answers_that_still_hold(server):
    tab = Tab(server, "textseal").run().run("open", method="gumbel")
    baseline, textseal, gumbel = tab.record.runs
    assert "Context width" in tab.read("notice", parameters={"gumbel": {"context_width": "2"}})
    assert "Gumbel" not in tab.read("overview", method="textseal", stage="edit")
    assert not tab.look()["is_stale"]
    assert tab.run(method="gumbel").record.runs[:2] == [baseline, textseal]
    assert tab.marked.answer.trace.text != gumbel.answer.trace.text
    assert tab.run(key="").record.runs == [baseline, tab.marked]
    assert tab.run(sampling=sampling(40, seed="1")).record.baseline is not baseline


@pytest.mark.parametrize(
    ("method", "parameters"), [("kirchenbauer", {}), ("unigram", {"voices": "4"})]
)
def test_another_delta_chooses_again_with_the_same_random_numbers(server, method, parameters):
    tab = Tab(server, method, 24, stage="sampling", parameters={method: parameters}).run()

    def chosen(side, **focus):
        pane = tab.look(**focus)["regions"][f"{side}-stage"]
        return re.search(r'class="chosen">\s*<td><bdi class="chip (\w*)">(.*?)<', pane).groups()

    state = torch.get_rng_state()
    for number, step in enumerate(tab.marked.answer.trace.steps, 1):
        assert chosen("right", step=number, delta=2)[1] == step.chosen.text.replace(" ", "·")
        assert chosen("right", delta=10)[0] == ("green" if step.marked else "")
    assert re.search(r"δ = 0 takes green from (\d+)% to \1%", tab.read("right-stage", delta=0))
    assert torch.get_rng_state().equal(state)
    if not parameters:
        heading = tab.read("right-heading")
        parting = int(
            re.search(r"unmarked answer's random numbers. The two part at step (\d+)", heading)[1]
        )
        assert chosen("right", step=parting, delta=0)[1] == chosen("left")[1]
        assert chosen("right", delta=2)[1] != chosen("left")[1]


def test_the_winner_of_a_race_comes_first_with_a_full_bar(server):
    tab = Tab(server, "textseal", 20, stage="sampling", parameters={"textseal": {"alpha": "0.5"}})
    for number, step in list(enumerate(tab.run().marked.answer.trace.steps, 1))[4:]:
        pane = tab.look(step=number)["regions"]["right-stage"]
        shares = list(map(float, re.findall(r"--share: ([\d.]+)", pane)))
        assert shares == sorted(shares, reverse=True)
        assert shares[0] == 1 > shares[-1]
        assert f"Finish time {step.chosen.text.replace(' ', '·')} ◀ winner" in words(pane)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("permuteandflip", "A low u gives more"),
        ("textseal", "A high u gives more. .* Key A, key B"),
    ],
)
def test_the_explanation_follows_the_scheme(server, method, expected):
    assert re.search(expected, Tab(server, method, 16).run().read("introduction"))


def test_a_context_that_grew_says_why(tokenizer):
    tab = Tab(Server(fixed_law([0.0] * 4), tokenizer), "suffixcascade", 60).run()
    ids, widths = tab.marked.answer.trace.ids, set()
    for number, step in list(enumerate(tab.marked.answer.trace.steps, 1))[4:]:
        pane = tab.look(step=number)["regions"]["right-stage"]
        width = re.search(r'class="context">(.*?)</p>', pane, re.DOTALL)[1].count("<bdi")
        widths.add(width)
        assert pane.count("It grew") == width - 1
        for chips, earlier in re.findall(r"because (.*)\s+also came before step (\d+)", pane):
            at, length = int(earlier) - 1, chips.count("<bdi")
            assert at < number - 1
            assert ids[at - length : at] == ids[number - 1 - length : number - 1]
        assert width == 2 or "also came before" in pane
        assert f"{step.chosen.numbers[0]:.3f}" in pane
        assert ("sampled plainly" in pane) == (not step.marked)
    assert widths == {2, 3, 4}
    assert "It grew" not in tab.run(method="gumbel").read("right-stage")


def test_clusters_are_named_by_sentences_that_fall_in_them(server, sem):
    overview = Tab(server, "ksemstamp", 90).run().look()["regions"]["overview"]
    examples = {
        html.unescape(sentence): cluster
        for cluster, entry in enumerate(overview.split("<dt>")[1:])
        for sentence in re.findall(r"<q [^>]*>(.*?[^.]\.)</q>", entry)
    }
    assert len(set(examples.values())) >= 6
    assert sem.clusters(list(examples))[0].tolist() == list(examples.values())


def test_an_edit_s_button_gives_what_the_table_promised(server):
    tab = Tab(server, "gumbel", 60, stage="edit").run().run("open", method="textseal")
    overview, answers = tab.read("overview"), tab.look()["answers"]
    promised = re.findall(r"[✓✗] (\S+)", overview.partition("TextSeal")[2])[1:6]
    # The table leaves out the last edit, a rewording, which in this model's words has no mark.
    expected = [*(f"p = {p_value} " for p_value in promised), "Not detected"]
    for name, shown in zip(DESCRIPTIONS, expected, strict=True):
        texts = server.edit_texts({"name": name, "form": tab.form | {"typed": {}}})["texts"]
        assert all(texts[side] != answers[side] for side in answers)
        assert shown in tab.read("right-stage", typed=texts)
    assert "Gumbel Not detected" in tab.read("right-others")
    assert "100,000 characters" in tab.read("left-stage", typed={"left": "a" * 100_001})
    assert "100,000" in server.edit_texts({"name": "Look-alikes", "form": tab.form})["problem"]


def test_visitors_at_once_have_their_own_keys_and_repeatable_runs(server, novelist, tokenizer):
    tabs = [Tab(server, "textseal", key="") for _ in range(3)]
    for tab in tabs:
        tab.press("run")
    keys = [hfwm.loads(tab.run("look").download("key")["content"]) for tab in tabs]
    assert len({wm.secret for wm in keys}) == 3
    for tab, wm in zip(tabs, keys, strict=True):
        wm.pin.check(tokenizer)
        for name, side in (("run", "right"), ("baseline", "left")):
            run = json.loads(tab.download(name)["content"])
            assert hfwm.retrace(run, wm, novelist, tokenizer).text == tab.look()["answers"][side]


def test_cancelling_stops_the_model_and_keeps_no_half_run(server, novelist):
    tab, calls, pressed = Tab(server, "kirchenbauer"), [], threading.Event()

    def count(*_):
        pressed.wait()
        calls.append(None)
        if len(calls) == 45:
            tab.press("cancel")

    with novelist.register_forward_hook(count):
        assert tab.press("run")["is_busy"]
        pressed.set()
        tab.run("look")
    assert len(calls) == 45
    assert "Cancelled. Press Run" in tab.read("status")
    assert "no finished answer" in tab.download("run")["problem"]
    assert len(tab.run().marked.answer.trace.steps) == 40


def test_a_run_that_nobody_watches_ends(server, monkeypatch):
    monkeypatch.setattr(runs, "SECONDS_UNWATCHED", -1)
    assert all(run.is_cancelled for run in Tab(server, "gumbel").run().record.runs)


def test_the_wrong_encoder_is_named(novelist, tokenizer, centroids):
    wrong = replace(centroids, model=static_encoder(tokenizer, seed=1))
    assert "Encoder mismatch" in Tab(Server(novelist, tokenizer, wrong), "ksemstamp").run().read(
        "status"
    )


def test_a_prompt_that_is_too_long_for_the_model_is_named(server):
    assert "do not fit" in Tab(server, "gumbel", prompt="\x01" * 9000).run().read("status")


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


def test_an_edit_encodes_only_the_sentence_that_changed(sem):
    encoder, read = sem.centroids.open_encoder(), []

    class Counting:
        def encode(self, sentences, **settings):
            read.append(len(sentences))
            return encoder.encode(sentences, **settings)

    detector = hfwm.Detector(replace(sem, encoder=CachingEncoder(Counting())))
    detector.detect(PROSE[:3000])
    edited = PROSE[:3000].replace("Licensor", "Lender", 1)
    assert detector.detect(edited) == hfwm.Detector(sem).detect(edited)
    assert read[-1] == 1 < read[-2]
