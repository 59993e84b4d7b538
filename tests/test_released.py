"""What users stored must open in every later release. Add fixtures here; never change them."""

import json

import pytest

import hfwm
from tests.helpers import KEY, ROOT, SCHEMES, SMALL_MODEL

FOLDER = ROOT / "tests" / "fixtures" / "format-1"
MARKED = json.loads((FOLDER / "marked.json").read_text())
STREAMS = json.loads((FOLDER / "marked-streams.json").read_text())
MARKED["ids"] |= STREAMS["ids"]


def test_every_scheme_has_a_fixture():
    assert SCHEMES.keys() <= MARKED["ids"].keys()


@pytest.mark.parametrize("name", MARKED["ids"])
def test_stored_files_still_read_stored_ids(name, tmp_path):
    wm, stored = hfwm.load(FOLDER / f"{name}.json"), MARKED["ids"][name]
    result = hfwm.Detector(wm).detect(stored["ids"])
    assert (result.n_scored, result.key_fingerprint) == (stored["n_scored"], stored["fingerprint"])
    assert (result.score, result.log10_p) == pytest.approx((stored["score"], stored["log10_p"]))
    assert result.payload == stored.get("payload")
    wm.save(tmp_path / "again.json")
    assert hfwm.load(tmp_path / "again.json") == wm


def test_a_passphrase_keeps_its_key():
    assert hfwm.Gumbel(MARKED["passphrase"]).secret.reveal() == int(MARKED["stretched"])


@pytest.mark.real
@pytest.mark.parametrize(("name", "marked"), [("pinned", MARKED), ("cascade_pinned", STREAMS)])
def test_stored_text_is_still_detected(real, name, marked):
    wm, stored = hfwm.load(FOLDER / f"{name}.json"), marked["text"]
    assert wm.pin.name == SMALL_MODEL
    plain = hfwm.Detector(wm, test="plain").detect(stored["text"])
    assert plain.log10_p == pytest.approx(stored["log10_p"])
    assert hfwm.Detector(wm).detect(stored["text"]).log10_p < plain.log10_p
    assert (
        hfwm.Detector(wm, model=real[0]).detect(stored["text"]).log10_p < 1.3 * plain.log10_p < -5
    )


SENTENCES = json.loads((FOLDER / "sentences.json").read_text(encoding="utf-8"))


def test_the_default_centroids_never_change():
    stored = hfwm.load(FOLDER / "ksemstamp.json")
    assert stored == hfwm.KSemStamp(stored.key)
    assert stored.centroids == hfwm.Centroids.load(FOLDER / "centroids.json")
    assert stored.centroids.fingerprint == SENTENCES["centroids"]


@pytest.mark.real
@pytest.mark.parametrize("name", ["textseal", "ksemstamp"])
def test_a_saved_run_gives_the_same_answer_again(name):
    path = FOLDER / f"run-{name}.json"
    assert hfwm.retrace(path, KEY).text == json.loads(path.read_text())["text"]


@pytest.mark.real
def test_stored_sentences_are_still_detected():
    result = hfwm.Detector(hfwm.load(FOLDER / "ksemstamp.json")).detect(SENTENCES["text"])
    assert [[unit.start, unit.end] for unit in result.units] == SENTENCES["spans"]
    assert result.log10_p == pytest.approx(SENTENCES["log10_p"])
    assert result.is_watermarked
