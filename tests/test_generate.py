"""Every way of calling `generate`, with every scheme."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
import transformers as hf

import hfwm
from hfwm.hook.frames import IN_GENERATE, IN_GET_LOGITS_PROCESSOR, ONLY_IN_GENERATE
from tests.helpers import BOS, KEY, PAD, ROUTES, detected, fixed_law, generate, tiny

SETTINGS = [
    {},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2},
    {"top_k": 0, "typical_p": 0.9, "min_p": 0.01, "renormalize_logits": True},
    {"temperature": 1.2, "top_h": 0.9, "top_p": 0.95, "eos_token_id": 2, "min_new_tokens": 60},
]


def count_passes(model):
    calls = Mock(return_value=None)
    model.register_forward_hook(calls)
    return calls


@pytest.mark.parametrize("settings", SETTINGS)
def test_all_routes_give_the_same_marked_tokens(model, wm, settings):
    first, *others = (generate(model, wm, route, n=100, **settings) for route in ROUTES)
    assert all(first.equal(other) for other in others)
    assert detected(wm, first)


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_takeover_equals_the_stock_filters_then_the_rule(model, settings):
    wm = hfwm.TextSeal(KEY)

    class Last(hf.WatermarkingConfig):
        def construct_processor(self, vocab_size, device):
            return wm.processor()

    assert generate(model, wm, **settings).equal(generate(model, Last(), **settings))


def test_pipelines_by_all_routes(writer, tokenizer, wm):
    pipe = hf.pipeline("text-generation", model=writer, tokenizer=tokenizer)

    def run(**route):
        torch.manual_seed(0)
        config = hf.GenerationConfig(max_new_tokens=100, do_sample=True)
        outputs = pipe(["a", "b c d"], batch_size=2, generation_config=config, **route)
        return [output[0]["generated_text"] for output in outputs]

    with wm.apply(pipe):
        applied = run()
    assert applied == run(logits_processor=[wm]) == run(watermarking_config=wm) != run()
    assert all(r.is_watermarked for r in hfwm.Detector(wm, tokenizer).detect_batch(applied))


def test_the_models_own_defaults_are_honoured(wm):
    model = fixed_law([3.0, 2.9, 2.8, 2.7, 2.6] + [0.5] * 20)
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=5)
    assert generate(model, wm, "processor", n=300).max() <= 14


def test_apply_can_be_undone_and_opted_out_of(model):
    first, second = hfwm.Gumbel(KEY), hfwm.TextSeal(KEY)
    unmarked = generate(model, None)
    handle = first.apply(model)
    assert generate(model, None).equal(unmarked)
    with second.apply(model):
        assert detected(second, generate(model, None, route=None))
    assert detected(first, generate(model, None, route=None))
    handle.remove()
    handle.remove()
    assert generate(model, None, route=None).equal(unmarked)


def test_apply_reaches_a_model_that_delegates():
    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.generation_config = tiny(), hf.GenerationConfig()
            self.config, self.generate = self.inner.config, self.inner.generate

    assert detected(hfwm.Gumbel(KEY), generate(Outer(), hfwm.Gumbel(KEY), "apply"))


def test_an_applied_model_still_compiles_whole():
    model, ids = tiny(), torch.tensor([[BOS, 5]])
    with hfwm.Gumbel(KEY).apply(model):
        compiled = torch.compile(model.__call__, backend="eager", fullgraph=True)
        assert compiled(ids, use_cache=False).logits.equal(model(ids).logits)


def test_one_watermark_by_two_routes_marks_once(model, make):
    wm = make(KEY)
    twice = generate(model, wm, logits_processor=[make(KEY), wm])
    assert twice.equal(generate(model, wm))
    assert twice.equal(generate(model, wm, "processor", logits_processor=[make(KEY)]))


def test_two_different_watermarks_are_an_error(model, make):
    for route in ROUTES:
        with pytest.raises(ValueError, match="two different"):
            generate(model, make(KEY), route, logits_processor=[make(KEY + 1)])
    with pytest.raises(ValueError, match="two different"):
        generate(model, make(KEY), "processor", watermarking_config=hf.WatermarkingConfig())


def test_the_users_own_list_is_left_alone(model, wm):
    mine = hf.LogitsProcessorList([wm])
    generate(model, None, logits_processor=mine)
    assert mine == [wm]


def test_padding_and_the_prompt_do_not_change_the_marking(wm):
    model = fixed_law(torch.linspace(0, 1, 40))
    short = generate(model, wm, prompt=[[BOS], [7]])
    assert short.equal(generate(model, wm, prompt=[[PAD, PAD, PAD, BOS], [BOS, 10, 11, 12]]))


def test_streamer_static_cache_and_several_sequences(model, wm):
    streamer = Mock()
    rows = generate(model, wm, n=100, num_return_sequences=3, streamer=streamer)
    assert torch.stack([call.args[0] for call in streamer.put.call_args_list[1:]], 1).equal(rows)
    assert rows.equal(
        generate(model, wm, n=100, num_return_sequences=3, cache_implementation="static")
    )
    assert detected(wm, rows)


@pytest.mark.parametrize("route", ["config", "processor"])
def test_other_kinds_of_model_and_input(model, wm, route):
    sliding = tiny(hf.MistralForCausalLM, hf.MistralConfig, sliding_window=8)
    assert detected(wm, generate(sliding, wm, route, n=100))
    config = hf.T5Config(vocab_size=1024, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    t5 = hf.T5ForConditionalGeneration(config).eval()
    settings = {"decoder_start_token_id": 0, "min_new_tokens": 100}
    assert detected(wm, generate(t5, wm, route, n=100, **settings))
    mark = {"watermarking_config": wm} if route == "config" else {"logits_processor": [wm]}
    embeds = torch.randn(2, 3, 16)
    ids = model.generate(inputs_embeds=embeds, do_sample=True, max_new_tokens=100, **mark)
    assert detected(wm, ids)


def test_one_object_serves_any_batch_and_four_threads(model, wm):
    def run(size):
        route = ROUTES[1 + size % 2]
        return detected(wm, generate(model, wm, route, n=150, num_return_sequences=size))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, [1, 3, 2, 4]))
    assert generate(model, wm).equal(generate(model, type(wm)(KEY, **wm.parameters)))


def test_assisted_decoding_keeps_the_mark_by_all_routes(model, wm):
    def run(route):
        assistant = tiny(seed=1)
        assistant.generation_config.num_assistant_tokens = 3
        return generate(model, wm, route, n=70, assistant_model=assistant, temperature=0.9)

    ids = run("config")
    assert ids.equal(run("processor"))
    assert detected(wm, ids)


@pytest.mark.parametrize("route", ROUTES)
def test_a_good_assistant_still_saves_passes(route):
    model, assistant = tiny(), tiny()
    assistant.generation_config.assistant_confidence_threshold = 0
    passes = count_passes(model)
    generate(model, hfwm.Gumbel(KEY), route, n=120, assistant_model=assistant, temperature=0.7)
    assert passes.call_count < 15


@pytest.mark.parametrize("route", ["config", "processor"])
def test_prompt_lookup_keeps_the_mark(model, wm, route):
    assert detected(wm, generate(model, wm, route, n=100, prompt_lookup_num_tokens=5))


@pytest.mark.parametrize("route", ROUTES)
def test_prompt_lookup_still_saves_passes(route):
    model, cycle = tiny(), list(range(10, 140))
    following = torch.eye(1024).roll(1, 1) * 50

    def predict_the_next_id(module, args, kwargs, output):
        output.logits[:] = following[kwargs["input_ids"][:, -output.logits.shape[1] :]]

    model.register_forward_hook(predict_the_next_id, with_kwargs=True)
    passes = count_passes(model)
    settings = {"prompt_lookup_num_tokens": 10, "repetition_penalty": 1.05}
    ids = generate(model, hfwm.Gumbel(KEY), route, [[*cycle, 10, 11]], n=100, **settings)
    assert ids[0].tolist() == cycle[2:102]
    assert passes.call_count < 15


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "mode", [{"do_sample": False}, {"do_sample": False, "num_beams": 3}, {"num_beams": 3}]
)
def test_greedy_and_beams_are_marked_or_refused(model, wm, route, mode):
    if wm.needs_sampling:
        with pytest.raises(ValueError, match=r"do_sample=True.*Kirchenbauer"):
            generate(model, wm, route, **mode)
    else:
        assert detected(wm, generate(model, wm, route, n=50, no_repeat_ngram_size=1, **mode))


@pytest.mark.parametrize("ruled_out", [-torch.inf, torch.finfo().min])
def test_constraints_hold_wherever_they_stand(model, wm, ruled_out):
    def even_only(input_ids, scores):
        return scores.masked_fill(torch.arange(1024) % 2 == 1, ruled_out)

    class Grammar(hf.LogitsProcessor):
        __call__ = staticmethod(even_only)

    before = generate(model, None, n=100, logits_processor=[Grammar(), wm])
    assert before.equal(generate(model, None, n=100, logits_processor=[wm, Grammar()]))
    assert not (before % 2).any()
    assert detected(wm, before)
    allowed = generate(model, wm, prefix_allowed_tokens_fn=lambda row, ids: [7, 8, 900])
    assert set(allowed[0].tolist()) <= {7, 8, 900}


def test_the_users_own_filter_holds_wherever_it_stands(wm):
    model, top = fixed_law(torch.linspace(1, 0, 30)), hf.TopKLogitsWarper(3)
    for processors in ([top, wm], [wm, top]):
        assert generate(model, None, logits_processor=processors).max() <= 12


def test_a_wrapped_watermark_names_the_fix(model, wm):
    class Wrapper(hf.LogitsProcessor):
        def __call__(self, input_ids, scores):
            return wm(input_ids, scores)

    with pytest.raises(RuntimeError, match="watermarking_config="):
        generate(model, None, logits_processor=[Wrapper()])
    with pytest.raises(RuntimeError, match=r"wm\.processor\(\)"):
        hf.LogitsProcessorList([wm])(torch.ones(1, 9, dtype=torch.long), torch.zeros(1, 9))


def test_an_unknown_caller_is_an_error(wm):
    with pytest.raises(RuntimeError, match="cannot read the settings"):
        wm.construct_processor(1024, "cpu")


@pytest.mark.parametrize(
    "name", sorted({*IN_GENERATE, *IN_GET_LOGITS_PROCESSOR, *ONLY_IN_GENERATE})
)
def test_a_renamed_variable_of_generate_is_an_error(model, tokenizer, name, monkeypatch):
    for method in (hf.GenerationMixin.generate, hf.GenerationMixin._get_logits_processor):
        function = inspect.unwrap(method)
        code = function.__code__
        renamed = {
            kind: tuple(f"{n}_2" if n == name else n for n in getattr(code, kind))
            for kind in ("co_varnames", "co_cellvars")
        }
        monkeypatch.setattr(function, "__code__", code.replace(**renamed))
    # The last route never meets the function that builds the list.
    for route in ROUTES if name in (*IN_GENERATE, *ONLY_IN_GENERATE) else ROUTES[:2]:
        # Where the variable is also a keyword of a call, Python or transformers objects first.
        with pytest.raises(
            (RuntimeError, TypeError, ValueError), match=f"cannot read the settings|'{name}'"
        ):
            generate(model, hfwm.TextSeal(KEY), route, custom_generate=hfwm.BestOfN(tokenizer, n=1))


def test_two_processors_in_one_step_are_an_error(model):
    wm, ids = hfwm.Kirchenbauer(KEY), torch.arange(9)[None]
    with pytest.raises(ValueError, match="twice"):
        generate(
            model, None, logits_processor=[wm.processor(), hf.TopKLogitsWarper(9), wm.processor()]
        )
    with pytest.raises(ValueError, match="twice"):
        wm.processor(0)(ids, wm.processor(0)(ids, torch.zeros(1, 9)))


def test_a_caller_that_is_neither_generate_nor_a_manager_is_refused(model, wm):
    with pytest.raises(RuntimeError, match="cannot read"):
        model._get_logits_processor(hf.GenerationConfig(do_sample=True, watermarking_config=wm))


def test_a_loop_that_passes_only_the_last_token_is_told():
    processor = hfwm.Gumbel(KEY).processor()
    with pytest.warns(UserWarning, match="all the ids"):
        [processor(torch.tensor([[token]]), torch.zeros(1, 9)) for token in range(9)]


def test_settings_that_mark_nothing_are_not_silent(model):
    wm = hfwm.TextSeal(KEY)
    with pytest.warns(UserWarning, match="max_new_tokens"):
        generate(model, wm, n=4)
    nearly = {"top_p": 0.001}, {"temperature": 1e-6}
    for greedy in ({"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}, *nearly):
        for late in (wm, hfwm.Kirchenbauer(KEY, after_filters=True)):
            with pytest.raises(ValueError, match="no choice"):
                generate(model, late, **greedy)
            with pytest.raises(ValueError, match="no choice"):
                late.processor(**greedy)
    with pytest.raises(ValueError, match="assistant_ensemble_weight"):
        generate(model, wm, assistant_model=tiny(), assistant_ensemble_weight=0.5)
    with pytest.raises(TypeError, match="model or pipeline"):
        wm.apply("gpt2")


def test_a_hand_written_loop_can_reuse_its_processor(model, wm):
    processor, next_turn = wm.processor(temperature=0.8, top_k=50), [BOS, *range(9, 40)]
    for prompt in ([list(range(5, 200))], [[BOS, 9]], [next_turn]):
        ids = torch.tensor(prompt)
        torch.manual_seed(0)
        for _ in range(12):
            with torch.no_grad():
                scores = processor(ids, model(ids).logits[:, -1])
            ids = torch.cat([ids, scores.softmax(1).multinomial(1)], 1)
        assert ids[:, -12:].equal(generate(model, wm, prompt=prompt, n=12, temperature=0.8))
