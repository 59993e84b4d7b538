"""Marking and reading on a GPU, as users do."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

import hfwm
from hfwm.kernels import availability
from hfwm.prf import philox
from hfwm.sampling.candidates import Candidates
from hfwm.schemes.race import gumbel_noise, only_winner
from tests.helpers import BOS, KEY, ROOT, ROUTES, SCHEMES, detected, generate, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
USUAL = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}


@pytest.fixture(scope="module")
def model():
    return tiny(vocab_size=5003).cuda()


def write(model, wm, route="config", n=100, **settings):
    prompt = torch.tensor([[BOS, 5, 6]], device="cuda")
    return generate(model, wm, route, prompt, n, **settings).cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("settings", [USUAL, {"top_k": 0, "top_p": 0.9}, {"top_k": 0}])
def test_marked_by_every_route_and_detected_on_the_cpu(wm, dtype, settings):
    model = tiny(vocab_size=5003).to("cuda", dtype)
    first, *others = (write(model, wm, r, num_return_sequences=2, **settings) for r in ROUTES)
    assert all(first.equal(other) for other in others)
    assert detected(wm, first)


def test_beams_drafts_and_threads(model):
    wm, green = hfwm.TextSeal(KEY), hfwm.Kirchenbauer(KEY)
    assert detected(green, write(model, green, num_beams=3, no_repeat_ngram_size=1))
    assert detected(wm, write(model, wm, assistant_model=tiny(seed=1, vocab_size=5003).cuda()))
    assert detected(wm, write(model, wm, prompt_lookup_num_tokens=5))
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda rows: write(model, wm, num_return_sequences=rows), [1, 3, 2, 4])
        assert all(detected(wm, batch) for batch in batches)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sentences_and_best_of_n(novelist, sem, tokenizer, dtype):
    model, wm = copy.deepcopy(novelist), hfwm.TextSeal(KEY)
    model.lm_head._forward_hooks.clear()
    bias = novelist.lm_head(torch.zeros(16)).detach().to("cuda", dtype)
    model.to("cuda", dtype).lm_head.register_forward_hook(lambda _, __, out: 0.3 * out + bias)
    sampler = hfwm.SentenceSampler(sem, tokenizer)
    for own in (None, sampler):
        best = hfwm.BestOfN(tokenizer, lambda completions: [*map(len, completions)], 2, sampler=own)
        text = tokenizer.decode(write(model, wm, n=200, custom_generate=best)[0])
        assert len(text) == max(len(answer.text) for answer in best.rankings[0].candidates)
        assert hfwm.Detector(wm, tokenizer).detect(text).is_watermarked
    assert hfwm.Detector(sem, fpr=0.01).detect(text).is_watermarked


def test_kirchenbauer_without_a_bias_gives_the_unmarked_tokens(model):
    marked = write(model, hfwm.Kirchenbauer(KEY, delta=0), num_return_sequences=3, **USUAL)
    assert marked.equal(write(model, None, num_return_sequences=3, **USUAL))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["textseal", "sweet"])
def test_a_reader_on_the_gpu_agrees_with_one_on_the_cpu(model, name, dtype):
    wm, reader = SCHEMES[name](KEY), tiny(vocab_size=5003)
    ids = write(model, wm)[0]
    on_cpu = hfwm.Detector(wm, model=reader).detect(ids)
    on_gpu = hfwm.Detector(wm, model=reader.to("cuda", dtype)).detect(ids.cuda())
    assert on_gpu.is_watermarked
    assert on_gpu.log10_p == pytest.approx(on_cpu.log10_p, rel=0.1)


@pytest.mark.parametrize("shift", [0, -100])
def test_a_full_batch_races_to_one_winner_a_row(shift):
    wm, logits = hfwm.Gumbel(KEY), torch.randn(256, 151_936, device="cuda") + shift
    contexts, tokens = torch.arange(1024).view(256, 4).cuda(), Candidates.everything(logits).tokens
    expected = only_winner(logits, gumbel_noise(philox.uniforms(wm.hash_key, contexts, tokens)))
    assert all(wm.reweight(contexts, tokens, logits).equal(expected) for _ in range(50))


@contextmanager
def waiting_is_an_error():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("settings", [USUAL, {"top_p": 0.9}, {"min_p": 0.05}, {}])
@pytest.mark.parametrize("chat", [{}, {"skip_between": [([7, 8], 9)]}])
def test_a_step_never_waits_for_the_gpu(make, settings, chat):
    wm = make(KEY, **chat)
    if "top_k" not in settings and not wm.takes_whole_rows:
        settings = {**settings, "top_k": 500}
    processor = wm.processor(0, **settings)
    ids, scores = torch.arange(40).view(4, 10).cuda(), torch.randn(4, 20_011).cuda()
    processor(ids, scores)
    with waiting_is_an_error():
        processor(ids, scores)
        with pytest.raises(RuntimeError, match="synchronizing"):
            scores.sum().item()


def test_where_triton_fails_the_plain_path_marks_the_same_tokens(model, monkeypatch):
    wm = hfwm.TextSeal(KEY)
    fused = write(model, wm, **USUAL)
    monkeypatch.setattr(availability, "_kernels_work", availability._kernels_work.__wrapped__)
    monkeypatch.setattr("hfwm.kernels.first_use.check", lambda _: __import__("no_such_compiler"))
    with pytest.warns(UserWarning, match="slower path.*no_such_compiler"):
        assert write(model, wm, **USUAL).equal(fused)


def test_the_compile_cache_is_the_same_whatever_the_key(tmp_path):
    script = """if True:
        import os, pathlib, torch, hfwm
        ids, scores = torch.arange(40).view(4, 10).cuda(), torch.randn(4, 5003).cuda()
        for key in (2**64 - 1, 2**40, 1):
            for scheme in (hfwm.Gumbel, hfwm.RandomizedGumbel):  # these hash the key as it is
                scheme(key).processor(0, top_k=50)(ids, scores)
            print(sum(1 for _ in pathlib.Path(os.environ["TRITON_CACHE_DIR"]).rglob("*")))
    """
    environment = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path)}
    run = [sys.executable, "-c", script]
    counts = subprocess.check_output(run, cwd=ROOT, env=environment, text=True).split()
    assert counts == [counts[0]] * 3 != ["0"] * 3
