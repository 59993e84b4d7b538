"""Marks of vLLM, SGLang, Meta's textseal and transformers."""

import json
import pickle
import struct
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf

import hfwm
from hfwm.keys import Key
from hfwm.prf.foreign import synthid_text_bits
from tests.helpers import BOS, KEY, TEXTS, assert_valid, generate, keys, random_ids, vectors

SGLANG, META = vectors("sglang"), vectors("textseal")


def green_list(key, **settings):
    return hf.WatermarkingConfig(hashing_key=key // 2, **settings)


def synthid(key):
    return hf.SynthIDTextWatermarkingConfig(5, [k // 2 for k in keys(9, key)])


CONFIGS = {
    "lefthash": partial(green_list, context_width=3),
    "selfhash": partial(green_list, seeding_scheme="selfhash", context_width=3),
    "selfhash of one": partial(green_list, seeding_scheme="selfhash"),
    "synthid": synthid,
}
FOREIGN = {
    "sglang": lambda key: hfwm.from_sglang({"key": f"{key:x}", "key_b": f"{key // 3:x}"}),
    "meta": partial(hfwm.from_textseal, ngram=3),
    "meta hires": partial(hfwm.from_textseal, ngram=3, prf="hires", textseal2=True),
    "transformers": lambda key: hfwm.from_transformers(green_list(key), vocab_size=1024),
    "synthid-text": lambda key: hfwm.from_synthid_text(synthid(key).keys),
    "transformers synthid": lambda key: hfwm.from_transformers(synthid(key)),
}


def sglang(row, **settings):
    hexadecimal = {name: f"{int(row[name]):x}" for name in ("key", "key_b") if row[name]}
    return hfwm.from_sglang(hexadecimal | settings)


def uniform(wm, row):
    return wm.prf_values(np.array([row["context"]]), np.array([[row["token"]]]))[0].item()


@pytest.mark.parametrize(
    "wm", [hfwm.Gumbel(KEY, context_width=2), hfwm.TextSeal(KEY, deduplicate_contexts="all")]
)
def test_there_and_back_through_vllm(wm, tmp_path):
    config = wm.to_vllm(tmp_path / "key")
    assert config["algorithm"] == {"gumbel": "gumbel", "textseal": "dual_key_gumbel"}[wm.name]
    assert str(KEY) not in str(config)
    assert (tmp_path / "key").read_text() == f"{KEY}\n"
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600
    assert hfwm.from_vllm(config) == hfwm.from_vllm(json.dumps(config)) == wm
    assert wm.to_vllm(tmp_path / "key") == config
    with pytest.raises(FileExistsError):
        hfwm.Gumbel(KEY + 1).to_vllm(tmp_path / "key")


def test_what_vllm_cannot_reproduce_is_refused(make, tmp_path):
    is_shared = make in (hfwm.Gumbel, hfwm.TextSeal)
    with pytest.raises(ValueError, match="cannot reproduce"):
        make(KEY, skip_between=[(5, 6)] if is_shared else []).to_vllm(tmp_path / "key")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("read", "config", "message"),
    [
        (hfwm.from_vllm, {}, "key or key_file"),
        (hfwm.from_vllm, {"key": f"{KEY:x}"}, "decimal"),
        (hfwm.from_vllm, {"key": KEY, "algorithm": "green"}, "algorithm"),
        (hfwm.from_vllm, {"key": KEY, "prf": "md5"}, "philox"),
        (hfwm.from_vllm, {"key": KEY, "width": 3}, "width"),
        (hfwm.from_vllm, f'{{"key": {KEY}', "JSON"),
        (hfwm.from_sglang, {"key": KEY}, "hexadecimal"),
        (hfwm.from_sglang, {"key": str(KEY)}, "hexadecimal"),
        (hfwm.from_transformers, hf.WatermarkingConfig(), "vocab_size"),
    ],
)
def test_bad_configs_are_named_without_the_key(read, config, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(config)
    assert str(KEY) not in str(caught.value)


def test_sglang_hash_and_coin():
    for row in SGLANG["prf"]:
        assert uniform(sglang(row | {"key_b": None}), row) == row["u"]
        for nudge, uses_first_key in ((1, True), (0, False)):
            wm = sglang(row, mixing_probability=(row["coin"] + nudge) / 2**32)
            assert (uniform(wm, row) == row["u"]) == uses_first_key


def test_sglang_detection():
    for row in SGLANG["detect"]:
        wm = sglang(row, **{name: row[name] for name in ("context_window", "mixing_probability")})
        # Given a prompt, SGLang also scores the first tokens, with contexts that reach into it.
        if 0 < len(row["prompt"]) < wm.context_width:
            continue
        result = hfwm.Detector(wm).detect(row["prompt"][-wm.context_width :] + row["token_ids"])
        assert (result.n_scored, result.score) == (row["n"], pytest.approx(row["score"]))
        assert result.log10_p * np.log(10) == pytest.approx(row["log_p_value"], abs=1e-6)


def test_synthid_text_hash():
    for row in vectors("synthid-text"):
        *context, token = row["ngram"]
        bits = synthid_text_bits(row["keys"], np.array([context]), np.array([[token]]))
        assert "".join(str(bits[key].item()) for key in row["keys"]) == row["bits"]


def test_text_that_sglangs_synthid_marked():
    """Written by SGLang 1.0.1's own `synthid_tournament_torch`, from 8 candidates a step."""
    row = vectors("sglang-synthid")
    wm = hfwm.from_sglang(row["config"])
    assert wm == hfwm.from_synthid_text(row["config"]["keys"], ngram_len=4)
    result = hfwm.Detector(wm).detect(row["token_ids"])
    assert (result.is_watermarked, result.score) == (True, row["g_total"])
    assert not hfwm.Detector(hfwm.from_synthid_text(row["config"]["keys"])).detect(row["token_ids"])


@pytest.mark.parametrize("given", [[], "654", [1.5], [2**64], 654])
def test_bad_synthid_keys_are_refused(given):
    with pytest.raises(ValueError, match="list of 64-bit integers"):
        hfwm.from_synthid_text(given)


def test_meta_hashes():
    for row in META["prf13"]:
        u = uniform(hfwm.from_textseal(row["key"], ngram=len(row["context"])), row)
        assert struct.pack(">f", u).hex() == row["u_f32_hex"]
    for row in META["prf_hires"]:
        assert uniform(hfwm.from_textseal(row["key"], ngram=3, prf="hires"), row) == row["u"]


def test_meta_detection():
    for row in META["detect"]:
        settings = {name: row[name] for name in ("ngram", "mixing_alpha", "scoring_method")}
        result = hfwm.Detector(hfwm.from_textseal(row["key"], **settings)).detect(row["token_ids"])
        assert result.n_scored == row["result"]["n_tokens"]
        if row["mixing_alpha"] == 0.5:  # where its two-moment fit is exact
            expected = row["result"].get("p_value_unweighted", row["result"]["p_value"])
            assert result.p_value == pytest.approx(expected, rel=1e-3, abs=0)
    for row in META["detect2"]:
        wm = hfwm.from_textseal(row["key"], ngram=3, prf=row["prf"], textseal2=True)
        result = hfwm.Detector(wm).detect(row["token_ids"])
        assert (result.n_scored, result.score) == (row["n"], pytest.approx(row["score"], rel=1e-4))


@pytest.mark.parametrize("name", CONFIGS)
def test_text_that_transformers_marked(model, name):
    config = CONFIGS[name](KEY)
    # Its selfhash only marks the 40 likeliest tokens.
    ids = generate(model, config, n=120, top_k=40, no_repeat_ngram_size=1)[0].tolist()
    wm = hfwm.from_transformers(config, vocab_size=1024)
    assert wm == hfwm.from_transformers(config.to_dict(), vocab_size=1024)
    assert hfwm.Detector(wm).detect(ids).is_watermarked
    assert hfwm.Detector(wm, model=model).detect(ids).is_watermarked
    regions = hfwm.Detector(wm).locate(random_ids(300, 1) + ids).regions
    assert regions[-1].end > 380
    other = hfwm.from_transformers(CONFIGS[name](KEY + 2), vocab_size=1024)
    assert not hfwm.Detector(other).detect(ids).is_watermarked


def test_green_counts_equal_transformers_own(model):
    config, ids = green_list(KEY), random_ids(200)
    theirs = hf.WatermarkDetector(model.config, "cpu", config, ignore_repeated_ngrams=True)
    expected = theirs(torch.tensor([[BOS, *ids]]), return_dict=True)
    ours = hfwm.Detector(hfwm.from_transformers(config, vocab_size=1024)).detect(ids)
    assert (ours.n_scored, ours.score) == (expected.num_tokens_scored, expected.num_green_tokens)


@pytest.mark.parametrize("name", ["sglang", "meta", "meta hires"])
def test_foreign_races_get_the_replay_test(model, name):
    wm, ids = FOREIGN[name](KEY), [BOS, 5, 6, 7]
    for _ in range(60):
        probs = model(torch.tensor([ids])).logits[0, -1].softmax(0).detach().numpy()
        u = wm.prf_values(np.array([ids[-wm.context_width :]]), np.arange(1024)[None])[0][0]
        ids.append(int(np.argmax(np.log(u + 1e-30) / probs)))
    result = hfwm.Detector(wm, model=model).detect(ids)
    assert (result.test, result.is_watermarked) == ("replay", True)


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_p_values_are_valid(name, tokenizer):
    documents = [tokenizer.encode(text[:1200]) for text in TEXTS.values()]
    detectors = (hfwm.Detector(FOREIGN[name](key)) for key in keys(100 if "tr" in name else 1000))
    assert_valid([r.p_value for detector in detectors for r in detector.detect_batch(documents)])


def test_small_synthid_keys_cannot_be_looked_up_one_by_one():
    wm = hfwm.from_transformers(hf.SynthIDTextWatermarkingConfig(5, [654, 400]))
    shown = f"{wm} {hfwm.Detector(wm).detect([]).to_dict()} {pickle.dumps(wm, 0)}"
    assert Key(654).fingerprint not in shown


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_marks_are_saved_kept_secret_and_never_generate(name, model, tmp_path):
    wm = FOREIGN[name](KEY)
    wm.save(tmp_path / "wm.json")
    result = hfwm.Detector(wm).detect(random_ids(80))
    assert hfwm.Detector(hfwm.load(tmp_path / "wm.json")).detect(random_ids(80)) == result
    assert hfwm.Detector(wm).detect([]).verdict == "inconclusive"
    for secret in (KEY, KEY // 2, KEY // 3, keys(1, KEY)[0] // 2):
        assert str(secret) not in f"{wm} {result.to_dict()} {pickle.dumps(wm, 0)}"
    for route in ("apply", "config", "processor"):
        with pytest.raises(ValueError, match="detection only"):
            generate(model, wm, route)


def test_what_could_find_nothing_is_refused_at_once():
    with pytest.raises(ValueError, match="ngram_len=1"):
        hfwm.from_transformers(hf.SynthIDTextWatermarkingConfig(1, [654, 400]))
    if not torch.backends.mps.is_available():
        with pytest.raises(ValueError, match="this machine has none"):
            hfwm.from_transformers(green_list(KEY), vocab_size=1024, device="mps")


def test_sglangs_config_may_be_a_file_and_scoring_stops_where_its_marking_does(tmp_path):
    (tmp_path / "config.json").write_text(f'{{"key": "{KEY:x}"}}', "utf-8-sig")
    wm = hfwm.from_sglang(tmp_path / "config.json")
    assert (
        wm
        == hfwm.from_sglang(str(tmp_path / "config.json"))
        == hfwm.from_sglang({"key": f"{KEY:x}"})
    )
    detector, ids = hfwm.Detector(wm), random_ids(6000)
    assert [result.n_scored for result in detector.detect_batch([ids, ids[:99], ids])] == [
        4096,
        95,
        4096,
    ]
    assert detector.detect(ids).units[-1].reason == "limit"
    for _ in range(60):  # an answer that was pasted behind all that
        ids.append(int(wm.prf_values(np.array([ids[-4:]]), np.arange(1024)[None])[0].argmax()))
    assert not detector.detect(ids)
    assert detector.locate(ids).regions[0].start == pytest.approx(6000, abs=20)


def test_metas_second_key_can_be_given(tmp_path):
    def values(wm):
        return [u.item() for u in wm.prf_values(np.array([[1, 2, 3]]), np.array([[4]]))]

    wm = hfwm.from_textseal(KEY, ngram=3, secret_key_b=77)
    firsts = [values(hfwm.from_textseal(key, ngram=3))[0] for key in (KEY, 77)]
    wm.save(tmp_path / "wm.json")
    assert values(hfwm.load(tmp_path / "wm.json")) == values(wm) == firsts


def test_no_request_can_opt_out_of_the_vllm_config(tmp_path):
    assert hfwm.TextSeal(KEY).to_vllm(tmp_path / "vllm.key")["enforce"] is True
