"""`BestOfN` returns the best of N marked answers, at the cost of one prefill."""

import math
import pickle
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
import transformers as hf
from scipy import stats

import hfwm
from tests.helpers import BOS, KEY, PAD, ROOT, ROUTES, detected, fixed_law, generate, tiny
from tests.test_decoding import MODELS, PROMPTS

CHATML = (
    "{% if messages[0].role != 'system' %}<s>system\nBe kind.</s>\n{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def id_sum(completion_ids, **others):
    return [sum(ids) for ids in completion_ids]


class Recorder:
    """A reward function that keeps what it was asked."""

    def __init__(self):
        self.calls = []

    def __call__(self, prompts, completions, completion_ids):
        self.calls.append((prompts, completions))
        return id_sum(completion_ids)


@pytest.fixture
def best(tokenizer):
    return hfwm.BestOfN(tokenizer, reward=id_sum, n=4)


@pytest.mark.filterwarnings("ignore:Only . of 4 candidates")
@pytest.mark.parametrize("route", ROUTES)
def test_every_scheme_marks_every_candidate(model, wm, best, route):
    # A lone prompt's candidates share its cache, and a batch's have copies.
    prompt = PROMPTS if route == "config" else PROMPTS[:1]
    winners = generate(model, wm, route, prompt, n=120, custom_generate=best)
    for winner, ranking in zip(winners.tolist(), best.rankings, strict=True):
        drawn = [list(answer.ids) for answer in ranking.candidates]
        assert winner == max(drawn, key=sum)
        assert [answer.reward for answer in ranking.candidates] == id_sum(drawn)
        assert detected(wm, drawn)


@pytest.mark.parametrize("prompt", [PROMPTS, PROMPTS[:1]], ids=["batch", "alone"])
@pytest.mark.parametrize("name", MODELS)
def test_each_candidate_continues_its_own_prompt(name, prompt, best):
    build, settings = MODELS[name]
    model = build()
    generate(model, None, prompt=prompt, n=8, top_k=2, custom_generate=best, **settings)
    for padded, ranking in zip(prompt, best.rankings, strict=True):
        own = [id_ for id_ in padded if id_ != PAD]
        for answer in ranking.candidates:
            if model.config.is_encoder_decoder:
                out = model(torch.tensor([own]), labels=torch.tensor([answer.ids])).logits[0]
            else:
                out = model(torch.tensor([[*own, *answer.ids]])).logits[0, len(own) - 1 : -1]
            assert (out.topk(2).indices == torch.tensor(answer.ids)[:, None]).any(1).all()


def test_an_encoder_decoder_is_marked_and_its_prompts_reach_the_reward(tokenizer):
    wm, reward, prompts = hfwm.TextSeal(KEY), Recorder(), ["Why?", "Name the license."]
    ids = tokenizer(prompts, padding=True, padding_side="right").input_ids
    best = hfwm.BestOfN(tokenizer, reward, n=2)
    settings = {"custom_generate": best, "num_return_sequences": 2}
    assert detected(wm, generate(MODELS["t5"][0](), wm, prompt=ids, n=100, **settings))
    assert reward.calls[0][0] == [prompts[0]] * 4 + [prompts[1]] * 4


@pytest.mark.parametrize("route", ["sampler", "apply"])
def test_over_sentences_and_a_token_watermark(novelist, tokenizer, sem, route):
    wm, sampler = hfwm.TextSeal(KEY), hfwm.SentenceSampler(sem, tokenizer)
    best = hfwm.BestOfN(tokenizer, id_sum, n=2, sampler=sampler if route == "sampler" else None)
    with sem.apply(novelist, tokenizer) if route == "apply" else nullcontext():
        winners = generate(novelist, wm, prompt=PROMPTS[:1], n=160, custom_generate=best)
    for winner, ranking in zip(winners.tolist(), best.rankings, strict=True):
        assert winner == max((list(answer.ids) for answer in ranking.candidates), key=sum)
        assert ranking.n_distinct == 2
        assert hfwm.Detector(sem).detect(ranking.best.text).is_watermarked
    assert detected(wm, winners)


def test_the_winner_has_the_law_of_a_maximum(best):
    """Each of `num_return_sequences` is the best of its own four independent draws."""
    settings = {"num_return_sequences": 500, "custom_generate": best}
    winners = generate(fixed_law([0.0, 0.0, 0.0]), None, n=1, **settings)
    law = torch.tensor([1, 15, 65]).double() / 81
    assert stats.chisquare((winners[:, 0] - 10).bincount(), law * 500).pvalue > 1e-3


@pytest.mark.parametrize("prompt", [PROMPTS, PROMPTS[:1]], ids=["batch", "alone"])
def test_prompts_and_openings_are_read_once_and_finished_rows_no_more(best, prompt):
    model, read = fixed_law([0.0, 0.0, 0.0]), []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, out: read.append(ids[0].numel()))
    ids = generate(model, None, prompt=prompt, eos_token_id=10, custom_generate=best)
    openings = {
        (row, answer.ids[:length])
        for row, ranking in enumerate(best.rankings)
        for answer in ranking.candidates
        for length in range(1, len(answer.ids))
    }
    assert sum(read) == 4 * len(prompt) + len(openings)
    for row, ranking in zip(ids.tolist(), best.rankings, strict=True):
        assert row == [*ranking.best.ids] + [PAD] * (len(row) - len(ranking.best.ids))


@pytest.mark.parametrize("scheme", [hfwm.Gumbel, hfwm.PermuteAndFlip])
def test_copies_are_scored_once_counted_and_warned_of(tokenizer, scheme):
    reward = Recorder()
    best = hfwm.BestOfN(tokenizer, reward, n=8)
    with pytest.warns(UserWarning, match="Only 2 of 8.*RandomizedGumbel and TextSeal") as caught:
        generate(
            tiny(),
            scheme(KEY, context_width=1, deduplicate_contexts="none"),
            prefix_allowed_tokens_fn=lambda row, ids: [20, 21] if len(ids) == 3 else range(3, 999),
            temperature=100.0,
            custom_generate=best,
        )
    assert str(KEY) not in str(caught[0].message)
    [(_, completions)], [ranking] = reward.calls, best.rankings
    assert (len(completions), ranking.n_distinct, len(ranking.candidates)) == (2, 2, 8)


@pytest.mark.parametrize("wm", [None, hfwm.TextSeal(KEY), hfwm.RandomizedGumbel(KEY)])
def test_a_certain_models_copies_are_not_blamed_on_the_scheme(best, wm):
    generate(fixed_law([0.0]), wm, custom_generate=best)
    assert best.rankings[0].n_distinct == 1


def test_one_candidate_needs_no_reward(model, tokenizer):
    best = hfwm.BestOfN(tokenizer, reward="./no such folder", n=1)
    greedy = {"prompt": PROMPTS, "do_sample": False}
    assert generate(model, None, custom_generate=best, **greedy).equal(
        generate(model, None, **greedy)
    )
    assert best.rankings[0].best.reward is None


def test_a_chat_pipeline_gives_the_reward_the_users_words(writer, tokenizer):
    tokenizer, reward, seen, wm = deepcopy(tokenizer), Recorder(), [], hfwm.TextSeal(KEY)
    tokenizer.chat_template = CHATML
    pipe = hf.pipeline("text-generation", deepcopy(writer), tokenizer=tokenizer, device="cpu")
    best = hfwm.BestOfN(tokenizer, reward, n=2, on_ranking=seen.append)
    words = ["Why?", "Name the license.", "And then?"]
    chats = [[{"role": "user", "content": text}] for text in words]
    with wm.apply(pipe):
        out = pipe(chats, batch_size=2, max_new_tokens=100, custom_generate=best)
    texts = [reply[0]["generated_text"][-1]["content"] for reply in out]
    assert texts == [ranking.best.text for ranking in seen]
    assert all(r.is_watermarked for r in hfwm.Detector(wm, tokenizer).detect_batch(texts))
    assert [p for prompts, _ in reward.calls for p in prompts] == [c for c in chats for _ in "12"]

    begun = [*chats[0], {"role": "assistant", "content": "It is"}]
    [reply] = pipe(begun, max_new_tokens=3, custom_generate=best)
    prompts, completions = reward.calls[-1]
    assert prompts == [chats[0]] * 2
    assert reply["generated_text"][-1:] in completions


def test_the_space_between_prompt_and_answer_survives():
    vocabulary = {"<unk>": 0, "<s>": 1, "</s>": 2} | {f"▁w{i}": i for i in range(3, 1024)}
    reward = Recorder()
    best = hfwm.BestOfN(hf.LlamaTokenizer(vocabulary, merges=[]), reward, n=2)
    generate(fixed_law([0.0]), None, n=2, custom_generate=best)
    assert reward.calls == [(["w5 w6"], [" w10 w10"])]


@pytest.mark.parametrize("owner", ["generate", "sampler"])
def test_only_the_winner_is_streamed(novelist, tokenizer, sem, best, owner):
    streamer = hf.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=0)
    if owner == "sampler":
        best = best.with_sampler(hfwm.SentenceSampler(sem, tokenizer, streamer=streamer))
    given = streamer if owner == "generate" else None
    generate(novelist, None, n=9, streamer=given, custom_generate=best)
    assert "".join(streamer) == best.rankings[0].best.text


def test_each_thread_has_its_own_rankings(model, best):
    def run(length):
        out = model.generate(
            torch.tensor([[BOS]]),
            do_sample=True,
            max_new_tokens=length,
            return_dict_in_generate=True,
            custom_generate=best,
        )
        return out.sequences[0, 1:].tolist() == list(best.rankings[0].best.ids)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(5, 13)))
    assert best.rankings == []


def test_rewards_of_zero_and_below_are_ranked(model, tokenizer):
    for rewards, place in [([-1, 0, -math.inf], 1), ([-math.inf, -3, -2], 2)]:
        best = hfwm.BestOfN(tokenizer, lambda rewards=rewards: rewards, n=3)
        [winner] = generate(model, None, n=9, custom_generate=best).tolist()
        assert tuple(winner) == best.rankings[0].candidates[place].ids


@pytest.mark.parametrize("settings", [{"do_sample": False}, {"top_k": 1}, {"num_beams": 2}])
def test_decoding_that_gives_no_choice_is_refused(model, best, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        generate(model, None, custom_generate=best, **settings)


@pytest.mark.parametrize("n", [0, -1, 2.5, "4"])
def test_a_bad_n_is_refused(tokenizer, n):
    with pytest.raises(ValueError, match="whole number"):
        hfwm.BestOfN(tokenizer, id_sum, n)


@pytest.mark.real
def test_the_example_trains_a_reward_and_uses_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hfwm, "new_key", lambda: KEY)
    made = runpy.run_path(ROOT / "examples" / "reward_model.py")
    out = capsys.readouterr().out
    assert len(set(re.findall(r"^reward (.*?):", out, re.MULTILINE))) > 1
    assert "verdict='watermarked'" in out
    warm, cold = made["best"].reward(["Say more."] * 2, ["A lovely day!", "An awful day."])
    assert warm > cold


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("given", ["new tokens", "all tokens"])
def test_a_filled_cache_is_continued_as_generate_does(model, tokenizer, given, padded):
    ids = torch.tensor([[PAD if padded else 4, BOS, 5, 6, 7, 8, 9]])
    mask = (ids != PAD).long()

    def answer(**strategy):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, :4]
        cache = model(ids[:, :4], attention_mask=mask[:, :4], position_ids=positions).cache
        inputs = ids[:, 4:] if given == "new tokens" else ids
        settings = {"attention_mask": mask, "cache": cache, "max_new_tokens": 12}
        return model.generate(inputs, **settings, **strategy)[0, -12:]

    assert answer(custom_generate=hfwm.BestOfN(tokenizer, n=1)).equal(answer())
    # So cold that every candidate is the likeliest answer.
    cold = {"do_sample": True, "temperature": 1e-6}
    assert answer(custom_generate=hfwm.BestOfN(tokenizer, id_sum, n=3), **cold).equal(answer())


def test_it_pickles_without_its_rankings_and_has_a_plain_repr(model, tokenizer):
    best = hfwm.BestOfN(tokenizer, id_sum, n=3)
    expected = generate(model, None, n=9, custom_generate=best)
    twin = pickle.loads(pickle.dumps(best))
    assert (repr(twin), twin.rankings) == ("BestOfN(reward=id_sum, n=3)", [])
    assert generate(model, None, n=9, custom_generate=twin).equal(expected)
