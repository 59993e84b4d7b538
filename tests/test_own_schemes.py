"""A scheme that is defined outside the package works everywhere, with no edit to the package."""

from __future__ import annotations

import hmac
import json
from typing import Annotated

import numpy as np
import pytest
import transformers as hf
from pydantic import Field
from typer.testing import CliRunner

import hfwm
from hfwm.cli import app
from hfwm.microscope.server import Server
from hfwm.prf.philox import uniforms
from hfwm.schemes.watermark import REGISTRY
from hfwm.stats.laws import Binomial
from tests.helpers import KEY, PROSE, assert_valid, generate, keys
from tests.test_microscope import Tab, assert_has_every_stage


class UpperHalf(hfwm.TokenScheme):
    boost: Annotated[int, Field(ge=1)] = 4

    null = Binomial(0.5)

    def evidence(self, contexts, tokens):
        return uniforms(self.hash_key, contexts, tokens) > 0.5

    def reweight(self, contexts, tokens, logits):
        return logits + self.boost * self.evidence(contexts, tokens)


class RareHash(hfwm.SentenceScheme):
    candidates: int = 24

    def is_rare(self, sentence):
        key = self.hash_key.reveal().to_bytes(8)
        return hmac.digest(key, (sentence or "").encode(), "sha256")[0] < 32

    def choose(self, previous, source):
        candidates = source.sample(self.candidates)
        rare = [self.is_rare(candidate.sentence) for candidate in candidates]
        return hfwm.SentenceStep.choosing(candidates, rare.index(max(rare)))

    def score(self, sentences):
        rare = [None if s in sentences[:i] else self.is_rare(s) for i, s in enumerate(sentences)]
        return hfwm.Score.from_evidence(rare, Binomial(1 / 8))


# They are in the registry only while these tests run.
TOYS = [REGISTRY.pop(toy.name) for toy in (UpperHalf, RareHash)]


@pytest.fixture(params=TOYS)
def toy(request, monkeypatch):
    monkeypatch.setitem(REGISTRY, request.param.name, request.param)
    return request.param


@pytest.fixture(scope="module")
def folder(novelist, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    novelist.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_it_marks_and_its_p_values_hold(toy, novelist, tokenizer):
    with toy(KEY).apply(novelist, tokenizer):
        text = tokenizer.decode(generate(novelist, None, route=None, n=120)[0])
    assert hfwm.Detector(toy(KEY), tokenizer).detect(text).is_watermarked
    assert_valid(
        [hfwm.Detector(toy(key), tokenizer).detect(PROSE[:999]).p_value for key in keys(200)]
    )


def test_the_commands_take_it(toy, novelist, folder, tmp_path, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hf.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: novelist)
    run("keygen", "--scheme", toy.__name__, "--tokenizer", folder, "-o", "wm.json")
    text = run("generate", "-w", "wm.json", "--model", folder, "--max-new-tokens", 200, "Hi")
    (tmp_path / "answer.txt").write_text(text)
    result = json.loads(run("detect", "-w", "wm.json", "--json", "answer.txt"))
    assert (result["scheme"], result["verdict"]) == (toy.name, "watermarked")


def test_traces_take_it(toy, novelist, tokenizer):
    trace = hfwm.trace(novelist, tokenizer, "Hi", toy(KEY), max_new_tokens=120)
    assert trace.detection.is_watermarked
    assert toy.name in trace.view(reveal=True).html
    assert hfwm.retrace(trace.export(), KEY, novelist, tokenizer).text == trace.text


def test_reports_take_it(toy, novelist, tokenizer):
    settings = {"max_new_tokens": 120, "samples": 1, "progress": False}
    report = hfwm.evaluate(novelist, tokenizer, toy(KEY), ["Hi"], **settings)
    assert report[toy.__name__].detected.value == 1


def test_the_microscope_takes_it(toy, novelist, tokenizer):
    [(name, value)] = {UpperHalf: {"boost": 6}, RareHash: {"candidates": 20}}[toy].items()
    tab = Tab(Server(novelist, tokenizer), toy.name, 120, parameters={toy.name: {name: str(value)}})
    assert f"<span>{toy.__name__}</span>" in tab.page
    assert f'id="{toy.name}-{name}"' in tab.page
    assert_has_every_stage(tab, toy(KEY, **{name: value}), tokenizer)
    assert tab.read("right-stage", stage="result").startswith("Watermarked")


def test_the_callback_takes_it(toy, novelist, tokenizer, tmp_path):
    rows = [{"input_ids": [5, 6], "labels": [5, 6]}]
    arguments = hf.TrainingArguments(tmp_path, use_cpu=True)
    trainer = hf.Trainer(novelist, arguments, eval_dataset=rows, processing_class=tokenizer)
    hfwm.WatermarkCallback(toy(KEY), ["Hi"], max_new_tokens=120).attach(trainer)
    assert trainer.evaluate()["eval_watermark_detected"] == 1


def test_annotations_are_checked_even_when_they_are_postponed(monkeypatch, tmp_path):
    monkeypatch.setitem(REGISTRY, UpperHalf.name, UpperHalf)
    for wrong in (0, 1.5, "2", True):
        with pytest.raises(ValueError, match="boost"):
            UpperHalf(KEY, boost=wrong)
    UpperHalf(KEY, boost=np.int64(3)).save(tmp_path / "wm.json")
    assert hfwm.load(tmp_path / "wm.json") == UpperHalf(KEY, boost=3)
