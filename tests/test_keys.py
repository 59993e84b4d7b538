"""Keys, watermark files, and the places a key must never reach."""

import copy
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest
import transformers as hf

import hfwm
from hfwm.results import terminal
from hfwm.schemes.registry import marking_schemes
from tests.helpers import KEY, PROSE, generate, random_ids, tiny


def assert_no_key(data):
    data = data if isinstance(data, bytes) else str(data).encode()
    secret = hfwm.Gumbel(KEY).secret
    labels = ["key_a", "key_b", "anchor", *(kind.name for kind in marking_schemes())]
    for key in [KEY, *(secret.derive(label).reveal() for label in labels)]:
        forms = [b"%d" % key, b"%x" % key, key.to_bytes(8, "big"), key.to_bytes(8, "little")]
        assert not any(form in data for form in forms)


def test_every_spelling_of_a_key_agrees():
    spellings = [KEY, str(KEY), f"\ufeff{KEY}\r\n", np.uint64(KEY)]
    assert len({hfwm.Gumbel(key) for key in spellings}) == 1
    assert len({hfwm.Gumbel(key) for key in ["café", "cafe\u0301\n", "café".encode()]}) == 1
    assert hfwm.Gumbel(KEY) != hfwm.Gumbel(KEY + 1)
    assert hfwm.Gumbel(KEY) != hfwm.RandomizedGumbel(KEY)


def test_new_keys_are_large_and_differ():
    made = {hfwm.new_key() for _ in range(100)}
    assert len(made) == 100
    assert 2**32 <= min(made) < 2**63 < max(made) < 2**64


def test_a_guessable_key_draws_a_warning():
    with pytest.warns(UserWarning, match="new_key"):
        hfwm.TextSeal(42)


@pytest.mark.parametrize("key", [None, True, 1.5, -1, 2**64, str(2**64), "", " ", b""])
def test_bad_keys_are_refused(key):
    with pytest.raises((TypeError, ValueError), match="key"):
        hfwm.TextSeal(key)


@pytest.mark.parametrize(
    ("scheme", "name", "value"),
    [
        (hfwm.TextSeal, "alpha", 1.1),
        (hfwm.TextSeal, "alpha", "0.1"),
        (hfwm.TextSeal2, "rho", 0),
        (hfwm.Gumbel, "context_width", 0),
        (hfwm.Gumbel, "context_width", 2.5),
        (hfwm.Gumbel, "deduplicate_contexts", True),
        (hfwm.Kirchenbauer, "gamma", 1),
        (hfwm.Kirchenbauer, "delta", float("nan")),
        (hfwm.Kirchenbauer, "seeding", "hash"),
        (hfwm.Kirchenbauer, "after_filters", "no"),
        (hfwm.Unigram, "deduplicate_contexts", "all"),
        (hfwm.SynthID, "depth", 33),
        (hfwm.DiPmark, "alpha", 0.6),
    ],
)
def test_bad_parameters_are_named(scheme, name, value):
    with pytest.raises(ValueError, match=name):
        scheme(KEY, **{name: value})


def test_watermarks_are_immutable(wm):
    with pytest.raises(dataclasses.FrozenInstanceError):
        wm.context_width = 2
    assert copy.deepcopy(wm) is copy.copy(wm) is wm


def test_the_key_is_in_no_text_or_pickle(wm, tokenizer, model):
    generate(model, wm)
    detector = hfwm.Detector(wm, tokenizer)
    result = detector.detect(PROSE[:300])
    config = hf.GenerationConfig(watermarking_config=wm)
    shown = [wm, vars(wm), dict(wm), dataclasses.asdict(wm), wm.to_json_string(), wm.processor(0)]
    shown += [config, detector, result, result.to_dict(), result.units]
    shown += [terminal.coloured(PROSE[:300], result).markup]
    for item in [*shown, *map(pickle.dumps, [wm, config, result, wm.processor()])]:
        assert_no_key(item)


def test_a_saved_model_has_no_key_and_no_watermark(wm, tmp_path):
    model = tiny()
    wm.apply(model)
    model.save_pretrained(tmp_path)
    for path in tmp_path.iterdir():
        assert_no_key(path.read_bytes())
    assert hf.GenerationConfig.from_pretrained(tmp_path).watermarking_config is None


def test_a_pickled_watermark_raises_and_a_pickled_detector_works(wm, model):
    hollow = pickle.loads(pickle.dumps(wm))
    assert hollow.fingerprint == wm.fingerprint
    for use in (hfwm.Detector, lambda w: generate(model, w), lambda w: w.apply(model)):
        with pytest.raises(RuntimeError, match=r"hfwm\.load"):
            use(hollow)
    detector = hfwm.Detector(wm, fpr=0.01)
    ids = random_ids(50)
    assert pickle.loads(pickle.dumps(detector)).detect(ids) == detector.detect(ids)


def test_save_and_load(make, tmp_path):
    wm = make(KEY, skip_between=[("<a>", "</a>"), (5, [6, 7])])
    wm.save(tmp_path / "wm.json")
    assert hfwm.load(tmp_path / "wm.json") == wm
    assert (tmp_path / "wm.json").stat().st_mode & 0o777 == 0o600


def test_unusual_settings_give_the_same_score_in_a_new_process(tmp_path):
    wm = hfwm.Kirchenbauer(
        "open sesame", gamma=np.float32(0.3), context_width=7, seeding="selfhash"
    )
    wm.save(tmp_path / "wm.json")
    ids = random_ids(99)
    code = f"import hfwm; print(hfwm.Detector(hfwm.load('wm.json')).detect({ids}).log10_p)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == hfwm.Detector(wm).detect(ids).log10_p


def test_a_file_is_never_overwritten_unless_told(tmp_path):
    path = tmp_path / "wm.json"
    hfwm.Gumbel(KEY).save(path)
    with pytest.raises(FileExistsError, match="overwrite"):
        hfwm.Gumbel(KEY + 1).save(path)
    assert hfwm.load(path) == hfwm.Gumbel(KEY)
    hfwm.Gumbel(KEY + 1).save(path, overwrite=True)
    assert hfwm.load(path) == hfwm.Gumbel(KEY + 1)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(tmp_path, encoding):
    path = tmp_path / "wm.json"
    hfwm.TextSeal(KEY).save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert hfwm.load(path) == hfwm.TextSeal(KEY)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"format": "other"}, "not a watermark file"),
        ({"scheme": "novel"}, "'novel' is unknown"),
        ({"hash": "md5"}, "hash 'md5'"),
        ({"key": float(KEY)}, "not a decimal"),
        ({"key": f"{KEY}x"}, "not a decimal"),
        ({"parameters": {"beta": 1}}, "beta"),
        ({"parameters": {"alpha": 7}}, "alpha"),
        (None, "bad JSON"),
    ],
)
def test_a_damaged_file_is_named_without_showing_the_key(tmp_path, change, message):
    path = tmp_path / "wm.json"
    hfwm.TextSeal(KEY).save(path)
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text) | change) if change else text[:-5])
    with pytest.raises(ValueError, match=message) as caught:
        hfwm.load(path)
    assert_no_key("".join(traceback.format_exception(caught.value)))
    assert caught.value.__context__ is None


def test_the_file_pins_its_tokenizer(tmp_path, tokenizer, other_tokenizer, model):
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    hfwm.TextSeal(KEY).save(tmp_path / "wm.json", tokenizer=tmp_path / "tokenizer")
    wm = hfwm.load(tmp_path / "wm.json")
    expected = hfwm.Detector(wm, tokenizer).detect(PROSE).score
    assert hfwm.Detector(wm).detect(PROSE).score == expected
    grown = copy.deepcopy(tokenizer)
    grown.add_tokens(["<new>"])
    assert hfwm.Detector(wm, grown).detect(PROSE).score == expected
    with pytest.raises(ValueError, match="Tokenizer mismatch"):
        hfwm.Detector(wm, other_tokenizer)
    pipe = hf.pipeline("text-generation", model=model, tokenizer=other_tokenizer)
    with pytest.raises(ValueError, match="Tokenizer mismatch"):
        wm.apply(pipe)
    for route in ({"watermarking_config": wm}, {"logits_processor": [wm]}):
        with pytest.raises(ValueError, match="Tokenizer mismatch"):
            pipe("Hello", **route)
    (tmp_path / "tokenizer").rename(tmp_path / "moved")
    with pytest.raises(OSError, match="--tokenizer"):
        hfwm.Detector(wm)


def test_loads_takes_the_text_of_a_file(make, tmp_path):
    make(KEY).save(tmp_path / "wm.json")
    content = (tmp_path / "wm.json").read_bytes()
    assert hfwm.loads(content) == hfwm.loads("\ufeff" + content.decode()) == make(KEY)


@pytest.mark.parametrize("secret", [hfwm.TextSeal(KEY).file_text(), str(KEY), f"{KEY:x}"])
@pytest.mark.parametrize(
    "use",
    [
        hfwm.load,
        hfwm.Centroids.load,
        hfwm.retrace,
        hfwm.from_vllm,
        hfwm.from_sglang,
        lambda secret: hfwm.loads(secret[:-2]),
        lambda secret: hfwm.from_vllm({"key_file": secret}),
        lambda secret: hfwm.from_vllm({secret: 1}),
        lambda secret: hfwm.Gumbel(1 << 40).save(secret),
        lambda secret: hfwm.Gumbel(1 << 40).to_vllm(secret),
        lambda secret: hfwm.Gumbel(1 << 40, context_width=secret),
        lambda secret: hfwm.Gumbel(1 << 40).apply(secret),
        lambda secret: hfwm.KSemStamp(1 << 40, centroids=secret),
        lambda secret: hfwm.Detector(hfwm.KSemStamp(1 << 40, encoder=secret)),
        lambda secret: hfwm.Detector(secret),
        lambda secret: hfwm.Detector(hfwm.Gumbel(1 << 40), secret),
        lambda secret: hfwm.Detector(hfwm.Gumbel(1 << 40), model=secret),
        lambda secret: hfwm.RewardModel(secret),
    ],
)
def test_no_error_quotes_a_secret_that_was_passed_in_the_wrong_place(
    use, secret, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((OSError, TypeError, ValueError)) as caught:
        use(secret)
    error = caught.value
    while error:
        assert_no_key(repr(error) + str(error))
        error = error.__context__
    assert not list(tmp_path.iterdir())


def test_a_missing_file_is_named_unless_it_may_be_a_passphrase(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.json"):
        hfwm.load(tmp_path / "missing.json")
    with pytest.raises(FileNotFoundError) as caught:
        hfwm.load("correct horse")
    assert "horse" not in str(caught.value)
    with pytest.raises(ValueError, match=r"hfwm\.loads"):
        hfwm.load(hfwm.Gumbel(KEY).file_text())


def test_a_file_or_its_name_is_not_taken_for_a_passphrase_in_silence():
    for mistaken in ("watermark.json", hfwm.Gumbel(KEY).file_text()):
        with pytest.warns(UserWarning, match=r"hfwm\.load"):
            hfwm.Gumbel(mistaken)


def test_to_dict_describes_the_watermark_and_stays_out_of_saved_configs(wm, tmp_path):
    assert (wm.to_dict()["scheme"], wm.to_dict()["parameters"]) == (wm.name, wm.parameters)
    assert_no_key(wm.to_dict())
    hf.GenerationConfig(watermarking_config=wm).save_pretrained(tmp_path)
    assert hf.GenerationConfig.from_pretrained(tmp_path).watermarking_config is None


def test_tab_completion_offers_what_users_need(wm):
    assert {"apply", "save", "fingerprint", "context_width"} <= set(dir(wm))
    assert len(dir(wm)) <= 22
    assert all(hasattr(wm, name) for name in dir(wm))


def test_it_works_where_no_folder_can_hold_compiled_code():
    # With only the locator for zip files, Numba finds no place to write, as in such a container.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    code = f"import hfwm; print(hfwm.Detector(hfwm.TextSeal({KEY})).detect(range(99)).n_scored)"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"95\n"
