"""Writing with k-SemStamp."""

import copy
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import peft
import pytest
import torch
import transformers as hf
from scipy import stats
from tokenizers import Tokenizer, decoders, models

import hfwm
from hfwm.evaluation.edits import reword
from hfwm.semantic.sentences import split
from hfwm.strategies.answers import answers
from tests.helpers import BOS, EOS, KEY, PAD, ROUTES, SCHEMES, TEXTS, fixed_law, generate, tiny
from tests.test_decoding import MODELS
from tests.test_sentences import CASES

OPENERS = range(1000, 1024)


@pytest.fixture(scope="module")
def phrasebook(tokenizer, word_ids):
    """A tokenizer whose every token is a whole sentence, but for a few that only open one."""
    rng = random.Random(0)
    phrases = [tokenizer.decode(rng.sample(word_ids, 12)).strip() for _ in range(1024)]
    phrases = [phrase + "!" * (id_ not in OPENERS) for id_, phrase in enumerate(phrases)]
    backend = Tokenizer(models.WordLevel({p: id_ for id_, p in enumerate(phrases)}, phrases[PAD]))
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=phrases[10])


@pytest.fixture
def sampler(sem, tokenizer):
    return hfwm.SentenceSampler(sem, tokenizer)


def write(model, sampler, wm=None, n=160, **settings):
    ids = generate(model, wm, n=n, custom_generate=sampler, **settings)
    return sampler.tokenizer.batch_decode(ids, skip_special_tokens=True)


def assert_read_as_written(sampler, texts):
    """The detector cuts the sentences that the sampler chose, and finds them in their clusters."""
    for text, trace in zip(texts, sampler.traces, strict=True):
        assert trace.text == text.removesuffix("\ufffd")
        chosen = [s.chosen.details["cluster"] for s in trace.steps if s.chosen.sentence]
        found, _ = sampler.sem.clusters([text[a:b] for a, b in split(text)])
        assert found.tolist() == chosen


def scripted(choices):
    """A model whose next token is any of `choices(answer so far)`, with equal chances."""

    def only(ids, scores):
        scores = torch.full_like(scores, -torch.inf)
        for row, answer in enumerate(ids[:, 3:].tolist()):
            scores[row, choices(answer)] = 0
        return scores

    return {"logits_processor": [only], "top_k": 0}


def test_a_padded_batch_with_copies_is_marked(novelist, sampler, sem):
    prompts = [[PAD, BOS, 7], [BOS, 5, 6]]
    texts = write(novelist, sampler, prompt=prompts, num_return_sequences=2, n=180)
    assert len(set(texts)) == 4
    assert_read_as_written(sampler, texts)
    assert all(result.is_watermarked for result in hfwm.Detector(sem).detect_batch(texts))
    assert not hfwm.Detector(replace(sem, key=KEY + 1)).detect(texts[0]).is_watermarked


def test_the_trace_gives_every_reason(novelist, sampler, sem):
    seen = []
    sampler.on_candidate = seen.append
    write(novelist, sampler)
    first, *steps = sampler.traces[0].steps
    assert [(c.outcome, c.reason) for c in first.candidates] == [("accepted", "first")]
    for step in steps:
        assert step.chosen in seen
        assert len(step.candidates) <= sem.max_trials
        valid = step.details["valid_clusters"]
        assert len(valid) == 2
        assert step.details["previous_cluster"] not in valid
        for c in step.candidates:
            if c.reason in ("valid", "used", "margin", "cluster"):
                cluster, margin = c.details["cluster"], c.details["margin"]
                assert (cluster in valid) == (c.reason != "cluster")
                assert c.reason == "cluster" or (margin >= sem.margin) == (c.reason != "margin")
    assert {c.reason for c in seen} >= {"valid", "cluster", "margin", "used"}


def test_recomputing_the_prefix_writes_the_same(novelist, sampler, sem, tokenizer):
    reference = hfwm.SentenceSampler(sem, tokenizer, recompute=True)
    assert write(novelist, reference, n=80) == write(novelist, sampler, n=80)


@pytest.mark.filterwarnings("ignore:.*barely marked")
@pytest.mark.parametrize("name", ["sliding", "mamba", "t5", "static"])
def test_other_architectures(name, sampler, tokenizer, word_ids):
    build, settings = MODELS[name]
    stop = tokenizer.encode(".")
    settings = settings | scripted(lambda answer: stop if len(answer) % 8 == 7 else word_ids)
    assert_read_as_written(sampler, write(build(), sampler, n=40, **settings))
    assert sum(step.chosen.reason == "valid" for step in sampler.traces[0].steps) >= 2


def test_a_token_watermark_marks_the_same_text(novelist, sampler, sem, tokenizer, word_ids, wm):
    stop = tokenizer.encode(
        "."
    )  # scripted, since a green list can hold the full stop back for long
    settings = scripted(lambda answer: stop if len(answer) % 9 == 8 else word_ids)
    [text] = write(novelist, sampler, wm, n=144, **settings)
    assert hfwm.Detector(wm, tokenizer).detect(text).is_watermarked
    result = hfwm.Detector(sem).detect(text)
    assert result.is_watermarked
    assert result.score >= 0.9 * result.n_scored > 10


@pytest.mark.parametrize("route", ROUTES)
def test_by_every_route(novelist, sampler, tokenizer, route):
    wm = SCHEMES["gumbel"](KEY)
    [text] = write(novelist, sampler, wm, n=80, route=route)
    assert hfwm.Detector(wm, tokenizer).detect(text).is_watermarked


def test_four_hundred_sentences(model, sem, phrasebook):
    sampler = hfwm.SentenceSampler(sem, phrasebook)
    [text] = write(model, sampler, n=400, top_k=0, suppress_tokens=[PAD, 10, *OPENERS])
    result = hfwm.Detector(sem).detect(text)
    assert len(result.units) == 400
    assert result.log10_p < -6


def test_answers_end_as_often_as_the_models_own(sem, phrasebook):
    """The model ends with the chance 1/3 at each step, so lengths are geometric."""
    model = fixed_law([math.log(250), *[0.0] * 500])
    settings = {"eos_token_id": 10, "top_k": 0, "num_return_sequences": 150}
    sampler = hfwm.SentenceSampler(sem, phrasebook)
    ids = generate(model, None, n=3, custom_generate=sampler, **settings)
    lengths = (ids > 10).sum(1).bincount()
    assert stats.chisquare(lengths, [150 / 3, 300 / 9, 600 / 27, 1200 / 27]).pvalue > 0.01


def test_lists_end_as_often_as_the_models_own(sem, phrasebook):
    """An item has no full stop. After it, the model ends or goes on with equal chances."""
    phrasebook = copy.deepcopy(phrasebook)
    phrasebook.add_tokens(["\n- "])
    model = tiny(vocab_size=1025)
    settings = scripted(lambda answer: [10, 1024] if len(answer) % 2 else list(OPENERS))
    sampler = hfwm.SentenceSampler(sem, phrasebook, batch_size=4)
    settings |= {"eos_token_id": 10, "n": 3, "custom_generate": sampler}
    ended = sum(generate(model, None, seed=seed, **settings)[0, 1] == 10 for seed in range(100))
    assert 37 <= ended <= 63  # with two chances to end, it would be 75


def test_short_sentences_are_not_favoured(model, sem, phrasebook):
    def choices(answer):  # the second sentence takes one token or two, with equal chances
        if len(answer) == 1:
            return [*range(11, 35), *OPENERS]
        return list(range(35, 1000)) if not answer or answer[-1] in OPENERS else [10]

    sampler = hfwm.SentenceSampler(replace(sem, gamma=0.75, margin=0), phrasebook, batch_size=4)
    settings = scripted(choices) | {"eos_token_id": 10}
    short = sum(
        generate(model, None, custom_generate=sampler, seed=seed, **settings)[0, 1] < 1000
        for seed in range(60)
    )
    assert 18 <= short <= 42


@pytest.mark.filterwarnings("ignore:.*barely marked")
@pytest.mark.parametrize("text", [*map("".join, CASES), "no end " * 70, "Hi", TEXTS["code"][:300]])
def test_a_certain_model_is_unharmed(model, sem, tokenizer, text):
    ids = [*tokenizer.encode(text), EOS]
    sampler = hfwm.SentenceSampler(replace(sem, max_trials=2), tokenizer)
    settings = scripted(lambda answer: ids[len(answer)]) | {"eos_token_id": EOS}
    assert write(model, sampler, n=1000, **settings) == [text]
    assert_read_as_written(sampler, [text])
    assert not hfwm.Detector(sem).detect(text).is_watermarked


@pytest.mark.filterwarnings("ignore:.*barely marked")
@pytest.mark.parametrize("known", ["", "。！？的是天我们了"])
def test_characters_spelled_in_bytes(model, sem, known):
    pieces = ["<pad>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *known]
    backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, [], byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    text = "".join(CASES[4])
    ids = [*tokenizer.encode(text), EOS]
    sampler = hfwm.SentenceSampler(replace(sem, max_trials=1), tokenizer)
    write(model, sampler, n=999, eos_token_id=EOS, **scripted(lambda answer: ids[len(answer)]))
    assert [step.chosen.text for step in sampler.traces[0].steps] == [*CASES[4], ""]


def test_an_unmarked_answer_is_never_silent(model, sem, tokenizer):
    ids = tokenizer.encode(TEXTS["one line"])
    sampler = hfwm.SentenceSampler(replace(sem, max_trials=2), tokenizer)
    with pytest.warns(UserWarning, match="barely marked"):
        write(model, sampler, **scripted(lambda answer: ids[len(answer)]))
    assert {step.chosen.outcome for step in sampler.traces[0].steps[1:-1]} == {"forced"}


def test_settings_limits_and_stopping_criteria(novelist, sampler, tokenizer):
    for n in (1, 9, 33):
        assert generate(novelist, None, n=n, custom_generate=sampler).shape == (1, n)
    ids = generate(novelist, None, custom_generate=sampler, top_k=5)
    logits = novelist(torch.tensor([[BOS, 5, 6, *ids[0]]])).logits[0, 2:-1]
    assert (logits.topk(5).indices == ids.T).any(1).all()
    word = tokenizer.decode(generate(novelist, None, custom_generate=sampler)[0, 1:2])
    with sampler.sem.apply(twin := copy.deepcopy(novelist), tokenizer):
        text = tokenizer.decode(generate(twin, None, stop_strings=[word])[0])
        twin.generation_config.stop_strings = [word]
        assert tokenizer.decode(generate(twin, None)[0]) == text
    assert text.endswith(word)
    assert text.count(word) == 1


def test_streaming_gives_the_accepted_sentences(novelist, sem, tokenizer):
    own, given = (hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=1) for _ in "ab")
    sampler = hfwm.SentenceSampler(sem, tokenizer, streamer=own)
    assert write(novelist, sampler, n=60, streamer=given) == ["".join(own)] == ["".join(given)]


def test_apply_marks_a_pipeline_until_it_is_removed(novelist, sem, tokenizer):
    pipe = hf.pipeline("text-generation", model=novelist, tokenizer=tokenizer, device="cpu")

    def is_marked(**settings):
        torch.manual_seed(0)
        [out] = pipe(
            "Hello", max_new_tokens=200, do_sample=True, return_full_text=False, **settings
        )
        return hfwm.Detector(sem).detect(out["generated_text"]).is_watermarked

    with sem.apply(pipe):
        assert is_marked()
        assert not is_marked(custom_generate=None)
        with pytest.raises(ValueError, match="unmarked"):
            is_marked(custom_generate=print)
        with pytest.raises(ValueError, match="Continuous"):
            novelist.generate(torch.tensor([[BOS]]), cache_implementation="paged")
    assert not is_marked()
    assert is_marked(custom_generate=hfwm.SentenceSampler(sem, tokenizer))


def test_apply_outlives_a_merged_adapter(novelist, sem, tokenizer):
    adapted = peft.get_peft_model(copy.deepcopy(novelist), peft.LoraConfig(task_type="CAUSAL_LM"))
    applied = sem.apply(adapted, tokenizer)
    ids = generate(adapted.merge_and_unload(), None, n=20)
    assert applied.strategy.traces[0].text == tokenizer.decode(ids[0])


def test_traces_reach_no_saved_model_and_no_other_thread(sem, tokenizer):
    sampler = sem.apply(model := tiny(), tokenizer).strategy
    generate(model, None, n=9)
    assert sampler.traces
    assert b"valid_clusters" not in pickle.dumps(model)
    assert b"SentenceStep" not in pickle.dumps(model)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: sampler.traces).result() == []


@pytest.mark.parametrize("route", ["config", "processor"])
def test_the_token_routes_name_the_right_ones(sem, route):
    with pytest.raises(TypeError, match=r"sem\.apply.*SentenceSampler"):
        generate(tiny(), sem, route)


@pytest.mark.parametrize("settings", [{"do_sample": False}, {"num_beams": 2}, {"top_k": 1}])
def test_decoding_without_a_choice_is_refused(novelist, sampler, settings):
    with pytest.raises(ValueError, match="Pass"):
        write(novelist, sampler, **settings)


def test_what_hfwm_writes_with_another_mark_or_none_sets_apply_aside(novelist, sem, tokenizer):
    def written():
        torch.manual_seed(0)
        best = hfwm.BestOfN(tokenizer, lambda completions: [*map(len, completions)], n=2)
        settings = {"max_new_tokens": 60, "custom_generate": best}
        return (
            answers(novelist, tokenizer, ["Hello"], hfwm.TextSeal(KEY), **settings),
            reword(["The work is licensed to you."], novelist, tokenizer, max_new_tokens=60),
            hfwm.trace(novelist, tokenizer, "Hello", None, max_new_tokens=20).text,
        )

    expected = written()
    with sem.apply(novelist, tokenizer):
        assert written() == expected
