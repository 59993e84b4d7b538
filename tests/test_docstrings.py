"""Every public name is explained in full, and its example runs."""

import doctest
import inspect
import pkgutil
import re

import pytest
import torch
import transformers as hf

import hfwm
from hfwm.prf.philox import uniforms
from hfwm.stats.laws import Binomial, Exponential
from tests.helpers import KEY, ROOT

EXPORTED = [getattr(hfwm, name) for name in hfwm.__all__ if name != "__version__"]
METHODS = [
    *(hfwm.Detector.detect, hfwm.Detector.detect_batch, hfwm.Detector.locate),
    *(hfwm.Detector.__call__, hfwm.TokenScheme.apply, hfwm.SentenceScheme.apply),
    *(hfwm.TokenScheme.processor, hfwm.TokenScheme.with_payload, hfwm.TokenScheme.to_vllm),
    *(hfwm.Watermark.save, hfwm.Detector.detect_file, hfwm.Detector.detect_bytes),
]
PUBLIC = [*EXPORTED, *METHODS, uniforms, Binomial, Exponential]
# Users get these, and do not make them.
RESULTS = (hfwm.Detection, hfwm.Centroids, hfwm.Score, hfwm.SentenceStep)


def name_of(thing):
    return getattr(thing, "__qualname__", thing.__name__)


@pytest.mark.parametrize("thing", PUBLIC, ids=name_of)
def test_every_argument_and_result_is_explained(thing):
    text, signature = inspect.getdoc(thing), inspect.signature(thing)
    assert "Example:" in text
    assert not re.search(r"Any(?!, \.\.\.)|FieldInfo", str(signature))  # but for NumPy's shapes
    if inspect.isfunction(thing) and signature.return_annotation is not None:
        assert "Returns:" in text
    if thing not in RESULTS:
        explained = re.findall(r"^    \**(\w+): ", text, re.MULTILINE)
        assert set(signature.parameters) - {"self", "pin", "payload"} <= set(explained)


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text()
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"::: (\S+)", page)]
    assert [name_of(thing) for thing in PUBLIC if thing not in listed] == []


@pytest.mark.real
@pytest.mark.parametrize("thing", [hfwm, *PUBLIC], ids=name_of)
def test_the_example_runs(thing, novelist, tokenizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hfwm, "new_key", lambda: KEY)
    monkeypatch.setattr("hfwm.schemes.watermark.REGISTRY", dict(hfwm.schemes.watermark.REGISTRY))
    pipe = hf.pipeline("text-generation", model=novelist, tokenizer=tokenizer)
    names = {"hfwm": hfwm, "pipe": pipe, "model": novelist, "tokenizer": tokenizer}
    names["__name__"] = __name__
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, name_of(thing), None, 0)
    torch.manual_seed(0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
