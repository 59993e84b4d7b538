"""Under continuous batching, each token is the one that the ordinary marker would have chosen."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import torch
import transformers as hf
from transformers.generation.continuous_batching import input_outputs, requests

import hfwm
from hfwm.hook.continuous import manager as manager_module
from hfwm.hook.processor import MarkingProcessor
from hfwm.prf.streams import stream_of
from hfwm.sampling.filters import Filters
from hfwm.sampling.spans import Spans
from tests.helpers import BOS, KEY, SCHEMES, generate, keys, random_ids, tiny

pytestmark = pytest.mark.usefixtures("quick_managers")
MARKS = [hfwm.Gumbel(key) for key in keys(2)]
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
# Prompts are read in chunks, and the cache is too small, so that requests are restarted.
CRAMPED = {"page_size": 8, "num_blocks": 28, "max_batch_tokens": 16, "safety_margin": 0.0}
ROOMY = {"page_size": 16, "num_blocks": 64, "max_batch_tokens": 64}
WORDS = range(1000, 1006)  # so few that contexts repeat, and rare enough for SuffixCascade
PROMPTS = [[BOS], *([WORDS[i % 6] for i in random_ids(n, n)] + [1005] for n in (3, 20, 70, 9))]


def config(n=40, **settings):
    return hf.GenerationConfig(
        **{"do_sample": True, "max_new_tokens": n, "eos_token_id": -1, **settings}
    )


def batch(model, prompts, config, paging=ROOMY, **arguments):
    paging = hf.ContinuousBatchingConfig(**paging)
    outputs = model.generate_batch(prompts, config, paging, **arguments).values()
    assert [output.error for output in outputs] == [None] * len(outputs)
    return [output.generated_tokens for output in outputs]


def running(model, config, **paging):
    paging = hf.ContinuousBatchingConfig(**ROOMY | paging)
    return model.continuous_batching_context_manager(config, continuous_batching_config=paging)


def ask(manager, **arguments):
    manager.add_request([BOS, 5], **arguments)
    return manager.get_result(timeout=60).generated_tokens


def mark_of(ids):
    result = hfwm.Detector(MARKS, fpr=1e-5).detect(ids)
    return MARKS[result.watermark_index] if result else None


@pytest.fixture(scope="module")
def repetitive():
    model, mask = tiny(), torch.full((1024,), -torch.inf)
    mask[WORDS] = 0
    model.lm_head.register_buffer("mask", mask)
    model.lm_head.register_forward_hook(lambda module, inputs, out: out + module.mask)
    return model


@pytest.fixture
def restarts(monkeypatch):
    restart, seen = requests.RequestState.create_equivalent_initial_request, []
    monkeypatch.setattr(
        requests.RequestState,
        "create_equivalent_initial_request",
        lambda state: (seen.append(len(state.generated_tokens)), restart(state))[1],
    )
    return seen


def audit(model, wm, prompt, answer, voice=0, **sampling):
    """Replay a deterministic scheme. Count the marked steps, or give None if a token is wrong."""
    ids, payload = torch.tensor([prompt + answer], device=model.device), wm.payload
    streams = None
    if wm.voices > 1 or payload is not None:
        streams = stream_of(torch.tensor([voice]), payload).to(model.device)
    spans = Spans(wm.skip_between, None) if wm.skip_between else None
    step = MarkingProcessor(wm, len(prompt), Filters(**sampling), spans, streams)
    with torch.no_grad():
        logits = model(ids).logits[0]
    n_marked = 0
    for end in range(len(prompt), ids.shape[1]):
        arguments = ids[:, :end], logits[None, end - 1]
        n_marked += int(step.is_marked(*arguments))
        if step(*arguments)[0, ids[0, end]] == -torch.inf:
            return None
    return n_marked


@pytest.mark.parametrize(
    ("name", "route"),
    [*((name, "apply") for name in SCHEMES), ("textseal", "config"), ("sweet", "config")],
)
def test_a_seed_gives_the_tokens_of_generate(repetitive, name, route):
    wm = SCHEMES[name](KEY, voices=3, payload_bits=4).with_payload(9)
    sampling = SAMPLING if route == "apply" else {"top_k": 0, "typical_p": 0.9}
    expected = generate(repetitive, wm, prompt=[PROMPTS[2]], n=40, seed=1, **sampling).tolist()
    settings = config(**sampling, watermarking_config=wm if route == "config" else None)
    with wm.apply(repetitive) if route == "apply" else nullcontext():
        assert batch(repetitive, PROMPTS[2:3], settings, CRAMPED | {"seed": 1}) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cascade", {"voices": 2}),
        ("cascade", {"voices": 1, "deduplicate_contexts": "all"}),
        ("gumbel", {"deduplicate_contexts": "none", "context_width": 2}),
        ("gumbel", {"skip_between": [([1000, 1001], 1002), (1005, 1005)], "payload_bits": 3}),
    ],
    ids=str,
)
def test_mixed_lengths_under_chunked_prefill_and_restarts(repetitive, restarts, name, options):
    wm, receipts = SCHEMES[name](KEY, **options), []
    marks = [wm.with_payload(row) if wm.payload_bits else wm for row in range(5)]
    wm = wm.with_payload(range(5)) if wm.payload_bits else wm
    with wm.apply(repetitive, on_answer=receipts.append):
        answers = batch(repetitive, PROMPTS, config(70, **SAMPLING), CRAMPED)
    assert any(restarts)
    receipts.sort(key=lambda receipt: receipt.request_id)
    for wm, prompt, answer, receipt in zip(marks, PROMPTS, answers, receipts, strict=True):
        counts = [audit(repetitive, wm, prompt, answer, v, **SAMPLING) for v in range(wm.voices)]
        assert receipt.n_marked in counts
        assert (receipt.n_marked + receipt.n_skipped, receipt.payload) == (70, wm.payload)
    assert sum(receipt.n_marked for receipt in receipts) > 40


def test_every_scheme_in_one_batch(model):
    marks = [make(key) for make, key in zip(SCHEMES.values(), keys(99), strict=False)]
    with marks[0].apply(model), running(model, config(60, top_k=200), num_blocks=200) as manager:
        ids = [manager.add_request(PROMPTS[1], watermarking_config=wm) for wm in marks]
        results = {r.request_id: r for r in (manager.get_result(timeout=60) for _ in ids)}
    for wm, request_id in zip(marks, ids, strict=True):
        assert hfwm.Detector(wm).detect(results[request_id].generated_tokens)


@pytest.mark.parametrize("per_request_processors", [False, True])
def test_each_request_has_its_own_sampling_and_payload(model, per_request_processors):
    wm = hfwm.Gumbel(KEY, payload_bits=8)
    own = [{}, {"temperature": 2}, {"top_k": 5}, {"top_p": 0.5}, {}]
    settings = config(**SAMPLING, watermarking_config=wm.with_payload(0))
    with running(model, settings, per_request_processors=per_request_processors) as manager:
        for row, sampling in enumerate(own):
            manager.add_request(
                [BOS], str(row), watermarking_config=wm.with_payload(row), **sampling
            )
        manager.add_request([BOS], "plain", watermarking_config=None)
        answers = {r.request_id: r.generated_tokens for r in map(manager.get_result, [None] * 6)}
    for row, sampling in enumerate(own):
        assert audit(model, wm.with_payload(row), [BOS], answers[str(row)], **SAMPLING | sampling)
    assert not hfwm.Detector(wm).detect(answers["plain"])


def test_forks_have_voices_of_their_own(model):
    wm = hfwm.SuffixCascade(KEY)
    settings = config(num_return_sequences=8, watermarking_config=wm)
    voices = [
        next(voice for voice in range(4) if audit(model, wm, [BOS, 5], answer, voice))
        for answer in batch(model, [[BOS, 5]], settings, ROOMY | {"seed": 0})
    ]
    assert len(voices) == 8
    assert len(set(voices)) > 1


def test_greedy_decoding_is_marked_by_a_green_list(model):
    wm = hfwm.Kirchenbauer(KEY)
    expected = generate(model, wm, prompt=[[BOS, 5]], n=40, do_sample=False).tolist()
    assert batch(model, [[BOS, 5]], config(do_sample=None, watermarking_config=wm)) == expected


def test_log_probabilities_are_the_models(model):
    settings = config(top_k=9, watermarking_config=MARKS[0])
    with running(model, settings, return_logprobs=True) as manager:
        manager.add_request([BOS])
        output = manager.get_result(timeout=60)
    ids = torch.tensor([[BOS, *output.generated_tokens]])
    scores = hf.TopKLogitsWarper(9)(ids, model(ids).logits[0, :-1].detach())
    expected = scores.log_softmax(1).gather(1, ids[:, 1:].T)[:, 0]
    assert output.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_keywords_of_generate_batch_and_the_paged_cache(model):
    paged = {"cache_implementation": "paged", "generation_config": config()}
    paged["continuous_batching_config"] = hf.ContinuousBatchingConfig(**ROOMY)
    prompt, receipts = torch.tensor([[BOS, 5]]), []
    assert mark_of(model.generate(prompt, **paged, watermarking_config=MARKS[1])[0, 0]) == MARKS[1]
    with MARKS[0].apply(model, on_answer=receipts.append):
        assert mark_of(model.generate(prompt, **paged)[0, 0]) == MARKS[0]
        assert len(receipts) == 1
        for wm in (None, MARKS[1]):
            assert mark_of(model.generate(prompt, **paged, watermarking_config=wm)[0, 0]) == wm
            assert mark_of(*batch(model, [[BOS]], config(), watermarking_config=wm)) == wm
        assert mark_of(*batch(model, [[BOS]], config(watermarking_config=MARKS[1]))) == MARKS[1]
        with pytest.raises(ValueError, match="ignores logits_processor"):
            model.generate(prompt, **paged, logits_processor=[MARKS[1]])


def test_apply_and_remove_reach_a_running_manager():
    with running(model := tiny(), config()) as manager, ThreadPoolExecutor(1) as other:
        early_reference = manager.add_request
        assert mark_of(ask(manager)) is None
        with MARKS[0].apply(model):
            early_reference([BOS])
            assert mark_of(manager.get_result(timeout=60).generated_tokens) == MARKS[0]
            with other.submit(MARKS[1].apply, model).result():
                assert mark_of(other.submit(ask, manager).result()) == MARKS[1]
                assert mark_of(ask(manager)) == MARKS[0]
        assert mark_of(ask(manager)) is None


def test_a_request_under_way_is_not_disturbed_by_apply():
    model, reached, applied = tiny(), threading.Event(), threading.Event()
    model.lm_head.register_forward_hook(lambda *_: (reached.set(), applied.wait(60), None)[2])
    applied.set()
    with running(model, config()) as manager:
        reached.clear(), applied.clear()
        manager.add_request([BOS])
        reached.wait(60)
        with MARKS[0].apply(model):
            applied.set()
            assert len(manager.get_result(timeout=60).generated_tokens) == 40


def test_apply_and_remove_reach_a_kept_manager():
    def call(**settings):
        return mark_of(*batch(model, [[BOS]], config(**settings), persistent_manager=True))

    model = tiny()
    assert call() is None
    with MARKS[0].apply(model):
        assert [call(), call(watermarking_config=MARKS[1]), call()] == [*MARKS, MARKS[0]]
    assert call() is None


def test_a_manager_that_apply_cannot_find_fails_its_requests():
    model = tiny()
    manager = model.init_continuous_batching(config(), hf.ContinuousBatchingConfig(**ROOMY))
    with MARKS[0].apply(model):
        manager.add_request([BOS])
        manager.start()
        manager.stop()
    assert "Apply the watermark first" in manager.get_result().error


@pytest.mark.parametrize(
    ("wm", "settings", "cause"),
    [
        (MARKS[0], {"do_sample": None}, "greedy"),
        (MARKS[0], {"top_k": 1}, "no choice"),
        (hfwm.Gumbel(KEY, payload_bits=2).with_payload([1, 2]), {}, "1 rows, but 2 payloads"),
    ],
)
def test_what_cannot_be_marked_raises_in_the_callers_thread(wm, settings, cause):
    model = tiny(attn_implementation="eager")
    with pytest.raises(ValueError, match=cause):
        batch(model, [[BOS]], config(**settings, watermarking_config=wm))
    with wm.apply(model), pytest.raises(ValueError, match=cause):
        batch(model, [[BOS]], config(**settings))
    assert model.config._attn_implementation == "eager"


def test_a_bad_request_raises_and_the_manager_goes_on(model, sem, tokenizer):
    with MARKS[0].apply(model), running(model, config()) as manager:
        with pytest.raises(ValueError, match="no choice"):
            ask(manager, top_k=1)
        with pytest.raises(TypeError, match="token watermarks"):
            ask(manager, watermarking_config=hf.WatermarkingConfig())
        with sem.apply(model, tokenizer), pytest.raises(ValueError, match="sentences"):
            ask(manager)
        assert mark_of(ask(manager)) == MARKS[0]


def test_receipts_of_cancelled_requests_and_a_failing_listener(model, caplog):
    def listen(receipt):
        receipts.append(receipt)
        raise OSError

    receipts = []
    with MARKS[0].apply(model, on_answer=listen), running(model, config()) as manager:
        assert mark_of(ask(manager, request_id="whole")) == MARKS[0]
        ask(manager, request_id="plain", watermarking_config=None)
        manager.add_request([BOS], "cut", max_new_tokens=900, streaming=True)
        while len(manager.get_result(timeout=60).generated_tokens) < 30:
            pass
        manager.cancel_request("cut")
    summary = [(r.request_id, r.scheme, r.detectable) for r in receipts]
    assert summary == [("whole", "gumbel", True), ("plain", None, False), ("cut", "gumbel", True)]
    assert "on_answer failed" in caplog.text


@pytest.fixture
def asynchronous(monkeypatch):
    """Lets asynchronous batching run on a CPU, where its streams and events have nothing to do."""
    io = input_outputs.ContinuousBatchingAsyncIOs
    monkeypatch.setattr(io, "_supported_device_types", ["cpu"], raising=False)
    monkeypatch.setattr(input_outputs, "create_device_stream", lambda device: MagicMock())
    monkeypatch.setattr(torch, "Event", MagicMock())
    return ROOMY | {"use_async_batching": True}


def test_what_has_not_run_on_a_gpu_is_turned_off_or_refused(model, asynchronous):
    with pytest.warns(UserWarning, match="turned off use_async_batching"):
        [answer] = batch(model, [[BOS]], config(watermarking_config=MARKS[0]), asynchronous)
    assert mark_of(answer) == MARKS[0]
    with running(model, config(), **asynchronous) as manager, MARKS[0].apply(model):
        with pytest.raises(ValueError, match="set up with use_async"):
            ask(manager)
        assert ask(manager, watermarking_config=None)


def test_the_step_works_with_the_host_a_token_behind(repetitive, asynchronous, monkeypatch):
    monkeypatch.setattr(manager_module, "UNTESTED", {})
    wm = hfwm.SuffixCascade(KEY, voices=1)
    with wm.apply(repetitive):
        answers = batch(repetitive, PROMPTS, config(), asynchronous)
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        assert audit(repetitive, wm, prompt, answer)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("paging", [ROOMY, CRAMPED], ids=["roomy", "cramped"])
@pytest.mark.parametrize("use_async_batching", [False, True])
@pytest.mark.parametrize("use_cuda_graph", [False, True])
def test_on_a_gpu(repetitive, paging, use_cuda_graph, use_async_batching, monkeypatch):
    monkeypatch.setattr(manager_module, "UNTESTED", {})
    model = copy.deepcopy(repetitive).cuda()
    paging = paging | {"use_cuda_graph": use_cuda_graph, "use_async_batching": use_async_batching}
    wm = hfwm.SuffixCascade(KEY, voices=1, payload_bits=3, skip_between=[([1000, 1001], 1002)])
    with wm.with_payload(range(5)).apply(model):
        answers = batch(model, PROMPTS, config(70, **SAMPLING), paging)
    for row, (prompt, answer) in enumerate(zip(PROMPTS, answers, strict=True)):
        assert len(answer) == 70
        assert audit(model, wm.with_payload(row), prompt, answer, **SAMPLING)
