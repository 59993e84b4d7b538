"""The strategies' loop computes what `generate` does, however its rows are forked."""

import peft
import pytest
import torch
import transformers as hf
from scipy import stats

from hfwm.hook.batch import BRANCHING, Branches
from hfwm.hook.strategy_call import StrategyCall
from hfwm.strategies.decoding import Decoding
from tests.helpers import BOS, PAD, ROUTES, detected, fixed_law, generate, tiny

PROMPTS = [[PAD, PAD, BOS, 7], [BOS, 5, 6, 9]]
T5 = {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": PAD}
MODELS = {
    "llama": (tiny, {}),
    "static": (tiny, {"cache_implementation": "static"}),
    "no cache": (tiny, {"use_cache": False}),
    "sliding": (lambda: tiny(hf.MistralForCausalLM, hf.MistralConfig, sliding_window=5), {}),
    "mamba": (lambda: tiny(hf.MambaForCausalLM, hf.MambaConfig, state_size=4), {}),
    "t5": (lambda: tiny(hf.T5ForConditionalGeneration, hf.T5Config, **T5), {}),
}


def plain_loop(model, input_ids, **arguments):
    call = StrategyCall(model, input_ids, **arguments)
    rows = call.prompts()
    rows.logits()
    rows.keep([row for row in range(len(rows.ids)) for _ in range(call.copies)])
    return call.output(Decoding(call, rows).finish())


def in_pieces(read_first, kinds=None):
    """A strategy that writes each row five tokens at a time, from branches that it throws away."""

    def strategy(model, input_ids, **arguments):
        call, answers = StrategyCall(model, input_ids, **arguments), []
        prompts = call.prompts()
        if read_first:
            prompts.logits()
        for row in range(len(input_ids)):
            trunk = prompts.fork([row])
            answers.append([])
            for _ in range(3):
                if read_first:
                    trunk.logits()
                decoding = Decoding(call, trunk.branch(3))
                (set() if kinds is None else kinds).add(type(decoding.batch.distinct))
                for step in range(5):
                    tokens = call.sampler(decoding.batch)
                    # The other branches must not be seen. One of them shares the first two tokens.
                    tokens[: -2 if step < 2 else -1] = 100 + step
                    decoding.step(tokens)
                    decoding.drop({0})
                answers[-1] += decoding.answers[2]
                trunk.extend(torch.tensor([decoding.answers[2]]))
        return call.output(answers)

    return strategy


def greedy(model, strategy=None, **settings):
    settings |= {"do_sample": False, "custom_generate": strategy}
    return generate(model, None, prompt=PROMPTS, n=15, **settings).tolist()


@pytest.mark.parametrize("name", MODELS)
def test_forked_and_recomputed_rows_match_generate(name):
    build, settings = MODELS[name]
    model = build()
    expected = greedy(model, **settings)
    for strategy in (plain_loop, in_pieces(True), in_pieces(False)):
        assert greedy(model, strategy, **settings) == expected


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", sorted(BRANCHING))
def test_branches_in_one_cache_match_generate(kind, attention):
    config = hf.CONFIG_MAPPING[kind]
    settings = {"head_dim": 8, "sliding_window": None, "num_hidden_layers": 2}
    model = tiny(hf.MODEL_FOR_CAUSAL_LM_MAPPING[config], config, **settings)
    model.set_attn_implementation(attention)
    kinds = set()
    assert greedy(model, in_pieces(True, kinds)) == greedy(model)
    assert kinds == {Branches}


@pytest.mark.parametrize("read_first", [True, False])
def test_prompts_as_embeddings(model, read_first):
    embeds = model.get_input_embeddings()(torch.tensor(PROMPTS))
    settings = {"inputs_embeds": embeds, "max_new_tokens": 15, "do_sample": False}
    ours = model.generate(custom_generate=in_pieces(read_first), **settings)
    assert ours.equal(model.generate(**settings))


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize("tuning", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_learned_prompts(tuning):
    model = peft.get_peft_model(tiny(), tuning(task_type="CAUSAL_LM", num_virtual_tokens=4)).eval()
    ids = torch.tensor(PROMPTS)
    settings = {"input_ids": ids, "attention_mask": (ids != PAD).long(), "max_new_tokens": 15}
    for strategy in (plain_loop, in_pieces(True)):
        assert model.generate(**settings, custom_generate=strategy).equal(
            model.generate(**settings)
        )


@pytest.mark.parametrize("strategy", [plain_loop, in_pieces(True), in_pieces(False)])
def test_images_stay_with_their_rows(strategy):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision = hf.CLIPVisionConfig(**sizes, num_hidden_layers=2, image_size=8, patch_size=4)
    config = hf.LlavaConfig(text_config=tiny().config, vision_config=vision, image_token_index=1023)
    model = hf.LlavaForConditionalGeneration(config).eval()
    settings = {"prompt": [[BOS, *[1023] * 4, 5]] * 2, "pixel_values": torch.randn(2, 3, 8, 8)}
    settings |= {"n": 15, "do_sample": False, "suppress_tokens": [1023]}
    ours = generate(model, None, custom_generate=strategy, **settings)
    assert ours.equal(generate(model, None, **settings))


def test_constraints_keep_their_rows(model):
    def allowed(row, ids):
        return list(range(200 + 100 * row, 300 + 100 * row))

    expected = greedy(model, prefix_allowed_tokens_fn=allowed)
    assert greedy(model, in_pieces(True), prefix_allowed_tokens_fn=allowed) == expected


@pytest.mark.parametrize("route", ROUTES)
def test_every_scheme_marks_in_the_loop(model, wm, route):
    assert detected(wm, generate(model, wm, route, n=120, custom_generate=plain_loop))


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_k": 3, "typical_p": 0.999}, {"top_k": 0}])
def test_the_draw_has_the_law_of_generate(settings):
    logits = torch.tensor([1.0, 0.5, 0.0, -1.0])
    settings |= {"temperature": 0.7, "num_return_sequences": 100, "custom_generate": plain_loop}
    counts = (generate(fixed_law(logits), None, n=20, **settings) - 10).flatten().bincount()
    law = (logits[: settings["top_k"] or 4].double() / 0.7).softmax(0)
    assert stats.chisquare(counts, law * 2000).pvalue > 1e-3


def test_finished_rows_leave_the_batch():
    model, sizes = fixed_law([0.0, 0.0, 0.0]), []
    model.lm_head.register_forward_hook(lambda module, inputs, out: sizes.append(len(out)))
    ids = generate(model, None, eos_token_id=10, num_return_sequences=9, custom_generate=plain_loop)
    assert (ids == 10).sum(1).tolist() == [1] * 9
    assert sizes == [1, *(ids != PAD).sum(0).tolist()[1:]]


@pytest.mark.parametrize("name", ["llama", "sliding"])
def test_rows_that_agree_are_read_once(name):
    model, read = MODELS[name][0](), []
    model.lm_head.register_forward_hook(
        lambda module, inputs, out: read.append(out[..., 0].numel())
    )

    def strategy(model, input_ids, **arguments):
        call = StrategyCall(model, input_ids, **arguments)
        prompt = call.prompts()
        prompt.logits()
        rows = prompt.branch(4)
        for tokens in ([7, 7, 7, 7], [8, 8, 9, 9], [5, 6, 5, 5], [4, 4, 4, 4]):
            rows.extend(torch.tensor(tokens)[:, None])
            logits = rows.logits()
        assert read[1:] == [1, 2, 3, 3]
        torch.testing.assert_close(logits, model(rows.ids).logits[:, -1])
        return rows.ids

    generate(model, None, custom_generate=strategy)
