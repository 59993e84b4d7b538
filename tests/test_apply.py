"""Under `apply`, a call is marked with the key that its caller meant, has opted out, or raises."""

import asyncio
import contextvars
import copy
import inspect
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import hfwm
from tests.helpers import BOS, KEY, detected, generate, keys, tiny

MARKS = [hfwm.Gumbel(key) for key in keys(3)]
DETECTOR = hfwm.Detector(MARKS, fpr=1e-5)
PROMPT = torch.tensor([[BOS, 5, 6]])
SAMPLING = {"do_sample": True, "max_new_tokens": 24}
PAGING = {"num_blocks": 16, "max_batch_tokens": 32}


def mark_of(ids):
    result = DETECTOR.detect(ids)
    return MARKS[result.watermark_index] if result else None


def answer(model, **arguments):
    return model.generate(PROMPT, **SAMPLING, **arguments)[0, 3:]


def deaf_loop(model, input_ids, **arguments):
    """A decoding loop that never calls the processors."""
    return torch.cat([input_ids, torch.randint(3, 1000, (1, 24))], 1)


def batched(model, **arguments):
    config = hf.GenerationConfig(**SAMPLING, eos_token_id=-1)
    paging = hf.ContinuousBatchingConfig(**PAGING)
    return model.generate_batch([[BOS, 5]], config, paging, **arguments)["req_0"].generated_tokens


def by_pipeline(pipe):
    [reply] = pipe("a", return_tensors=True, **SAMPLING)
    return reply["generated_token_ids"][1:]


def test_any_history_keeps_the_promise(tokenizer, quick_managers):
    def piped(model):
        return hf.pipeline("text-generation", model=model, tokenizer=tokenizer)

    config, loop = hf.GenerationConfig(**SAMPLING), hfwm.BestOfN(tokenizer, n=1)
    # These must be marked. Each takes a model with what was made of it before any `apply`.
    marking = {
        "generate": lambda m: answer(m.model),
        "own config": lambda m: m.model.generate(PROMPT, config)[0, 3:],
        "strategy": lambda m: answer(m.model, custom_generate=loop),
        "assistant": lambda m: answer(m.model, assistant_model=tiny(seed=1)),
        "early reference": lambda m: m.generate(PROMPT, **SAMPLING)[0, 3:],
        "by the class": lambda m: type(m.model).generate(m.model, PROMPT, **SAMPLING)[0, 3:],
        "early pipeline": lambda m: by_pipeline(m.pipe),
        "new pipeline": lambda m: by_pipeline(piped(m.model)),
        "generate_batch": lambda m: batched(m.model),
    }
    refused = {
        "deaf loop": lambda m: answer(m.model, custom_generate=deaf_loop),
        "greedy": lambda m: m.model.generate(PROMPT, do_sample=False, max_new_tokens=9),
    }
    thread, pick = st.integers(0, 2), st.integers(0, 99)

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.threads = [ThreadPoolExecutor(1) for _ in range(3)]
            self.models, self.live = [], []
            self.add(tiny())

        def add(self, model):
            self.models.append(
                SimpleNamespace(model=model, generate=model.generate, pipe=piped(model))
            )
            return self.models[-1]

        def model(self, index):
            return self.models[index % len(self.models)]

        def meant(self, thread, model):
            """The marks that a call from this thread can mean. More than one is ambiguous."""
            latest = {a.thread: a.wm for a in self.live if any(model is m for m in a.models)}
            return {latest[thread]} if thread in latest else set(latest.values())

        @rule(thread=thread, index=pick, wm=st.sampled_from(MARKS), to_pipeline=st.booleans())
        def apply(self, thread, index, wm, to_pipeline):
            model = self.model(index)
            target = model.pipe if to_pipeline else model.model
            handle = self.threads[thread].submit(wm.apply, target).result()
            self.live.append(SimpleNamespace(thread=thread, wm=wm, models=[model], handle=handle))

        @rule(thread=thread, index=pick)
        def remove(self, thread, index):
            if self.live:
                self.threads[thread].submit(
                    self.live.pop(index % len(self.live)).handle.remove
                ).result()

        @rule(index=pick, replace=st.booleans())
        def change_the_config(self, index, replace):
            model, fresh = self.model(index).model, hf.GenerationConfig(do_sample=True)
            if replace:
                model.generation_config = fresh
            else:
                model.generation_config.update(**fresh.to_dict())

        @rule(index=pick)
        def copy(self, index):
            original = self.model(index)
            twin = self.add(copy.deepcopy(original.model))
            for applied in self.live:
                applied.models += [twin] * any(original is m for m in applied.models)

        @rule(thread=thread, index=pick, way=st.sampled_from(sorted(marking)))
        def call(self, thread, index, way):
            meant = self.meant(thread, self.model(index))
            call = self.threads[thread].submit(marking[way], self.model(index))
            if len(meant) > 1:
                with pytest.raises(RuntimeError, match="Several threads"):
                    call.result()
            else:
                assert mark_of(call.result()) == next(iter(meant), None)

        @rule(thread=thread, index=pick, way=st.sampled_from(sorted(refused)))
        def call_what_cannot_be_marked(self, thread, index, way):
            if self.meant(thread, self.model(index)):
                causes = "Several threads|never ran|greedy"
                with pytest.raises((RuntimeError, ValueError), match=causes):
                    self.threads[thread].submit(refused[way], self.model(index)).result()

        @rule(thread=thread, index=pick, wm=st.sampled_from([None, *MARKS]))
        def call_with_a_keyword(self, thread, index, wm):
            call = self.threads[thread].submit(
                answer, self.model(index).model, watermarking_config=wm
            )
            assert mark_of(call.result()) == wm

        @invariant()
        def nothing_is_left_behind(self):
            for model in self.models:
                assert model.model.generation_config.watermarking_config is None
                if not self.meant(None, model):
                    assert "generate" not in vars(model.model)
                    assert not model.model._forward_pre_hooks

        def teardown(self):
            for executor in self.threads:
                executor.shutdown()

    run_state_machine_as_test(History, settings=settings(max_examples=40, stateful_step_count=30))


def test_threads_that_come_and_go_each_keep_their_own_key():
    model, interval = tiny(), sys.getswitchinterval()

    def serve(number):
        with MARKS[number % 3].apply(model):
            return mark_of(answer(model)) if number % 5 == 0 else MARKS[number % 3]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(serve, range(300))) == MARKS * 100
    finally:
        sys.setswitchinterval(interval)
    assert mark_of(answer(model)) is None
    assert not model._forward_pre_hooks


def test_tasks_of_one_event_loop_each_keep_their_own_key():
    model = tiny()

    async def serve(wm):
        with wm.apply(model):
            await asyncio.sleep(0)
            return mark_of(await asyncio.to_thread(answer, model))

    async def main():
        return await asyncio.gather(*map(serve, MARKS))

    assert asyncio.run(main()) == MARKS


def test_a_streamers_thread_can_be_told_whose_it_is():
    model = tiny()
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as pool, MARKS[0].apply(model):
        assert mark_of(pool.submit(answer, model).result()) == MARKS[0]
        other.submit(MARKS[1].apply, model).result()
        with pytest.raises(RuntimeError, match="copy_context"):
            pool.submit(answer, model).result()
        assert (
            mark_of(pool.submit(contextvars.copy_context().run, answer, model).result()) == MARKS[0]
        )


@pytest.mark.parametrize("calls_generate", [False, True])
def test_a_recipe_from_a_folder_is_marked_or_refused(tmp_path, monkeypatch, calls_generate):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    recipe = tmp_path / f"recipe{calls_generate}" / "custom_generate" / "generate.py"
    recipe.parent.mkdir(parents=True)
    body = (
        "model.generate(inputs, do_sample=True, max_new_tokens=24)" if calls_generate else "inputs"
    )
    recipe.write_text(f"def generate(model, inputs, **kwargs):\n    return {body}\n")
    arguments = {"custom_generate": str(recipe.parent.parent), "trust_remote_code": True}
    with MARKS[0].apply(model := tiny()):
        if calls_generate:
            assert mark_of(answer(model, **arguments)) == MARKS[0]
        else:
            with pytest.raises(RuntimeError, match="never ran"):
                answer(model, **arguments)


def test_a_pickled_model_raises_until_a_watermark_is_applied_again():
    with MARKS[0].apply(model := tiny()):
        back = pickle.loads(pickle.dumps(model))
    with pytest.raises(RuntimeError, match=r"hfwm\.load"):
        answer(back)
    with MARKS[1].apply(back), ThreadPoolExecutor() as pool:
        assert mark_of(pool.submit(answer, back).result()) == MARKS[1]
    assert mark_of(answer(back)) is None


def test_a_wrapper_that_was_put_on_later_stays_and_keeps_working():
    model, calls = tiny(), []
    with MARKS[0].apply(model):
        inner = model.generate
        model.generate = lambda *args, **kwargs: (calls.append(1), inner(*args, **kwargs))[1]
        assert mark_of(answer(model)) == MARKS[0]
    assert mark_of(answer(model)) is None
    with MARKS[1].apply(model):
        assert mark_of(answer(model)) == MARKS[1]
    assert len(calls) == 3


def test_it_covers_the_models_own_watermark_and_not_the_calls():
    model = tiny()
    model.generation_config.watermarking_config = hf.WatermarkingConfig()
    with MARKS[0].apply(model):
        assert mark_of(answer(model, generation_config=model.generation_config)) == MARKS[0]
        config = hf.GenerationConfig(watermarking_config=MARKS[1])
        assert mark_of(answer(model, generation_config=config)) == MARKS[1]
        with pytest.raises(ValueError, match="one watermark"):
            answer(model, watermarking_config=MARKS)


def test_a_bare_model_is_checked_against_the_saved_tokenizer(tokenizer, other_tokenizer, tmp_path):
    for name, saved in {"right": tokenizer, "wrong": other_tokenizer}.items():
        tiny().save_pretrained(tmp_path / name)
        saved.save_pretrained(tmp_path / name)
    hfwm.TextSeal(KEY).save(tmp_path / "wm.json", tokenizer)
    wm, load = hfwm.load(tmp_path / "wm.json"), hf.AutoModelForCausalLM.from_pretrained
    for route in ("apply", "config", "processor"):
        assert detected(wm, generate(load(tmp_path / "right"), wm, route))
        with pytest.raises(ValueError, match="Tokenizer mismatch"):
            generate(load(tmp_path / "wrong"), wm, route)


def test_the_tokenizer_that_apply_was_given_finds_text_delimiters(tokenizer):
    model, wm = tiny(), hfwm.TextSeal(KEY, skip_between=[("<a>", "</a>")])
    pipe = hf.pipeline("text-generation", model=model, tokenizer=tokenizer)
    langchain = SimpleNamespace(pipeline=pipe, generate=print)
    for arguments in [(pipe,), (model, tokenizer), (langchain,), (SimpleNamespace(llm=langchain),)]:
        with wm.apply(*arguments):
            assert hfwm.Detector(wm, tokenizer).detect(generate(model, None, route=None))


def test_what_generates_no_text_is_refused_by_name():
    for target in ("gpt2", torch.nn.Linear(1, 1), tiny(hf.LlamaModel)):
        with pytest.raises(TypeError, match="apply needs a model"):
            MARKS[0].apply(target)


def test_a_users_function_named_generate_may_call_the_model():
    def generate(model):
        return model(PROMPT).logits

    model = tiny()
    expected, signature = generate(model), inspect.signature(model.generate)
    with MARKS[0].apply(model) as handle:
        model.generation_config = hf.GenerationConfig()
        assert generate(model).equal(expected)
        assert inspect.signature(model.generate) == signature
        assert repr(handle) == f"<applied {MARKS[0]!r}>"
    assert repr(handle).startswith("<removed")


def test_a_sentence_mark_is_never_bypassed(sem, tokenizer):
    early = (model := tiny()).generate
    with sem.apply(model, tokenizer), pytest.raises(RuntimeError, match="looked up before"):
        early(PROMPT, **SAMPLING)
    model.generate = lambda *args, **kwargs: PROMPT
    with sem.apply(model, tokenizer), pytest.raises(RuntimeError, match="never ran"):
        answer(model)
