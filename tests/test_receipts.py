"""Each answer gets one receipt, which tells the truth and holds nothing secret."""

import json
import logging

import pytest
import torch
import transformers as hf

import hfwm
from hfwm.hook.processor import MarkingProcessor
from tests.helpers import BOS, KEY, PAD, fixed_law, generate, tiny

WM = hfwm.Gumbel(KEY)


def receipts_of(model, wm, **arguments):
    receipts = []
    with wm.apply(model, on_answer=receipts.append):
        answers = generate(model, None, route=None, **arguments)
    return answers, receipts


def longest(completions, **_):
    return list(map(len, completions))


def counts(receipts):
    return [(receipt.n_marked, receipt.n_skipped) for receipt in receipts]


def test_detectable_is_the_verdict_of_the_plain_test(make):
    wm, verdicts = make(KEY, voices=2), set()
    detector = hfwm.Detector(wm, test="plain")
    for n in (5, 8, 50):
        answers, receipts = receipts_of(tiny(), wm, n=n, num_return_sequences=4)
        found = [bool(result) for result in detector.detect_batch(answers)]
        assert [receipt.detectable for receipt in receipts] == found
        assert {(r.scheme, r.key_fingerprint) for r in receipts} == {(wm.name, wm.fingerprint)}
        verdicts.update(found)
    assert verdicts == {False, True}


def test_what_is_sampled_plainly_counts_as_skipped():
    certain = fixed_law([0.0])
    assert counts(receipts_of(certain, WM)[1]) == [(1, 59)]  # one context, over and over
    assert counts(receipts_of(certain, hfwm.SWEET(KEY))[1]) == [(0, 60)]
    assert counts(receipts_of(tiny(), hfwm.SWEET(KEY))[1]) == [(56, 4)]
    [receipt] = receipts_of(tiny(), hfwm.Gumbel(KEY, skip_between=[(6, 1023)]), n=20)[1]
    assert (receipt.n_marked, receipt.detectable) == (0, False)


@pytest.mark.parametrize("way", ["beams", "assistant", "best of n", "embeddings", "seq2seq"])
def test_only_the_steps_of_the_final_answer_count(way, tokenizer):
    model, receipts, wm = tiny(), [], hfwm.Kirchenbauer(KEY, delta=6)
    arguments = {"inputs": torch.tensor([[BOS, 5]]), "do_sample": True} | {
        "beams": {"num_beams": 3, "return_dict_in_generate": True},
        "assistant": {"assistant_model": model},
        "best of n": {"custom_generate": hfwm.BestOfN(tokenizer, n=3, reward=longest)},
        "embeddings": {"inputs": None, "inputs_embeds": torch.ones(1, 3, 16)},
    }.get(way, {})
    if way == "seq2seq":
        sizes = {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1, "decoder_start_token_id": PAD}
        model = tiny(hf.T5ForConditionalGeneration, hf.T5Config, **sizes)
    with wm.apply(model, on_answer=receipts.append):
        model.generate(**arguments, max_new_tokens=30, suppress_tokens=[PAD])
        model.generate(
            **arguments, max_new_tokens=30, suppress_tokens=[PAD], watermarking_config=None
        )
    assert counts(receipts) == [(26, 4), (0, 30)]
    assert receipts[1] == hfwm.Receipt(n_skipped=30)


def test_each_row_has_its_payload_and_its_length():
    wm = hfwm.TextSeal(KEY, payload_bits=4).with_payload([3, 9])
    ends = list(range(10, 50))
    answers, receipts = receipts_of(
        tiny(), wm, prompt=[[BOS, 5]] * 2, num_return_sequences=2, eos_token_id=ends
    )
    assert [receipt.payload for receipt in receipts] == [3, 3, 9, 9]
    lengths = (answers != PAD).sum(1).tolist()
    assert list(map(sum, counts(receipts))) == lengths
    assert len(set(lengths)) > 1


def test_a_receipt_names_the_watermark_that_the_call_used(model):
    other = hfwm.TextSeal(KEY + 1)
    for arguments in ({}, {"logits_processor": [other], "watermarking_config": None}):
        [receipt] = receipts_of(model, WM, **{"watermarking_config": other} | arguments)[1]
        assert receipt.key_fingerprint == other.fingerprint


def test_a_stream_that_is_cut_short_has_one(model):
    class Impatient(hf.generation.BaseStreamer):
        calls = 0

        def put(self, value):
            self.calls += 1
            if self.calls > 30:
                raise ConnectionError

    receipts = []
    with WM.apply(model, on_answer=receipts.append), pytest.raises(ConnectionError):
        generate(model, None, route=None, streamer=Impatient())
    assert counts(receipts) == [(25, 4)]


def test_sentences_are_counted_as_the_detector_counts_them(novelist, sem, tokenizer):
    receipts = []
    with sem.apply(novelist, tokenizer, on_answer=receipts.append):
        [answer] = generate(novelist, None, route=None, n=100)
    result, [receipt] = hfwm.Detector(sem).detect(tokenizer.decode(answer)), receipts
    assert (receipt.unit, receipt.n_marked) == ("sentence", result.n_scored)
    assert receipt.detectable == result.is_watermarked


def test_the_logger_gets_them_too(model, caplog):
    with caplog.at_level(logging.INFO, "hfwm"):
        generate(model, WM, "apply")
    [record] = caplog.records
    assert json.loads(record.message) == record.receipt.to_dict()
    assert record.receipt == hfwm.Receipt("gumbel", WM.fingerprint, None, "token", 56, 4, True)


def test_they_change_no_token_and_are_not_worked_out_for_nobody(model, monkeypatch):
    wm = hfwm.TextSeal(KEY, voices=4)
    answers, _ = receipts_of(model, wm)
    monkeypatch.delattr(MarkingProcessor, "_steps")
    monkeypatch.delattr("hfwm.hook.applied.Ledger")
    assert generate(model, wm, "apply").equal(answers)


def test_on_answer_must_be_a_function(model):
    with pytest.raises(TypeError, match="on_answer"):
        WM.apply(model, on_answer=[])
