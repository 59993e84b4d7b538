import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hfwm
from hfwm.kernels import rounds
from hfwm.keys import Key
from hfwm.prf import philox
from tests.helpers import KEY, vectors

VLLM = vectors("vllm")
pytestmark = pytest.mark.filterwarnings("ignore:This key is under")


def test_philox_known_answer():
    assert rounds.philox(0, 0, 0, 0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def test_documented_words():
    words = philox.words(Key(42), np.array([[1, 2, 3, 4]]), np.array([[7, 8]]))
    assert words.tolist() == [[425429266, 2706218805]]


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_uniforms_match_vllm_bit_for_bit(array):
    for row in VLLM["prf"]:
        u = philox.uniforms(Key(int(row["key"])), array([row["context"]]), array([[row["token"]]]))
        assert np.asarray(u).astype(">f4").tobytes().hex() == row["u_f32_hex"]


def test_every_uniform_rounds_as_in_float64():
    top = np.arange(2**24)
    expected = ((top + 1) / (2**24 + 1)).astype(np.float32)
    assert np.array_equal(philox.to_uniform(top.astype(np.float32)), expected)
    assert np.array_equal(philox.to_uniform(torch.from_numpy(top).float()), expected)


def test_derived_keys_match_vllm():
    for row in VLLM["derived_keys"]:
        derived = [str(key.reveal()) for key in hfwm.TextSeal(row["key"]).hash_keys]
        assert derived == [row["key_a"], row["key_b"]]


def test_gumbel_picks_vllms_tokens():
    for row in VLLM["sample"]:
        processor = hfwm.Gumbel(row["key"], context_width=len(row["context"])).processor(0)
        scores = processor(torch.tensor([row["context"]]), torch.tensor([row["logits"]]))
        assert scores.isfinite().nonzero()[:, 1].tolist() == [row["token"]]


def test_scores_match_vllms_detector():
    compared = 0
    for row in VLLM["detect"]:
        if not row["deduplicate_contexts"]:
            continue
        wm = hfwm.from_vllm({k: row[k] for k in ("key", "algorithm", "alpha", "context_width")})
        ids, width = row["token_ids"], wm.context_width
        result = hfwm.Detector(wm).detect(ids)
        # vLLM also scores the first tokens, with -1 for the context that they lack.
        first = ids[:width]
        contexts = [([-1] * width + ids)[at : at + width] for at in range(len(first))]
        extra = wm.evidence(np.array(contexts), np.array(first)[:, None]).sum() if ids else 0
        assert result.n_scored + len(first) == row["num_scored_tokens"]
        assert result.score + extra == pytest.approx(row["score"], rel=1e-6)
        compared += 1
    assert compared > 30


@pytest.mark.parametrize("shape", [(3, 37), (37, 1)])
@given(st.integers(0, 2**64 - 1), st.integers(0, 9), st.integers(0, 2**31))
def test_the_path_for_other_devices_gives_the_same_words(shape, key, width, seed):
    generator = torch.Generator().manual_seed(seed)
    contexts = torch.randint(2**31, (shape[0], width), generator=generator)
    tokens = torch.randint(2**31, shape, generator=generator)
    high, low = divmod(key, 2**32)
    on_device = rounds.words_by_torch(torch.tensor([[low, high]]), contexts, tokens)
    assert on_device.equal(philox.words(Key(key), contexts, tokens))


def test_hashing_the_whole_vocabulary_equals_hashing_it_piecemeal():
    contexts, tokens = torch.arange(12).view(3, 4), torch.arange(1003).expand(3, -1)
    backwards = philox.words(Key(KEY), contexts, tokens.flip(1))
    assert philox.words(Key(KEY), contexts, tokens).equal(backwards.flip(1))


def test_every_scheme_keeps_its_tensors_on_their_device(wm):
    ids = torch.zeros(2, 9, dtype=torch.long, device="meta")
    logits = wm.reweight(ids[:, : wm.context_width], ids, torch.zeros(2, 9, device="meta"))
    assert (logits.device.type, logits.shape) == ("meta", (2, 9))
