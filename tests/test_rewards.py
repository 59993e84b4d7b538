"""Each kind of reward gets its input as it was trained, or there is an error that says why."""

import asyncio
import json
import math
from copy import deepcopy

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

import hfwm
from hfwm.strategies.prompts import recover_prompt
from hfwm.strategies.rewards import open_reward
from tests.helpers import BOS, EOS, PROSE, tiny
from tests.test_best_of_n import CHATML

PROMPTS, ANSWERS = ["Why?", "Name the license.", "Why?"], [" No.", " " + PROSE[:90], ""]
TAGGED = "{% for m in messages %}[{{ m.role }}] {{ m.content }}</s>{% endfor %}"
TEMPLATES = {
    "chatml": CHATML,
    "tagged": TAGGED + "{% if add_generation_prompt %}[assistant] <think>\n{% endif %}",
    "no system role": "<s>{% for m in messages %}{% if m.role == 'user' %}"
    "[INST] {{ m.content }} [/INST]{% elif m.role == 'assistant' %} {{ m.content }}</s>"
    "{% else %}{{ raise_exception('No such role') }}{% endif %}{% endfor %}",
}


def said(role, text):
    return [{"role": role, "content": text}]


def decoder(**settings):
    return tiny(hf.LlamaForSequenceClassification, **{"num_labels": 1} | settings)


def deberta():
    settings = {"pooler_hidden_size": 16, "type_vocab_size": 2}
    kind = hf.AutoModelForSequenceClassification.from_config
    return tiny(kind, hf.DebertaV2Config, num_labels=1, **settings)


def with_template(tokenizer, template):
    tokenizer = deepcopy(tokenizer)
    tokenizer.chat_template = template
    return tokenizer


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def logit(model, ids, **others):
    return model.eval()(torch.tensor([ids]), **others).logits.item()


@pytest.fixture(scope="module")
def pairing(tokenizer):
    tokenizer = deepcopy(tokenizer)
    tokenizer.sep_token = "</s>"
    tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", BOS), ("</s>", EOS)]
    )
    return tokenizer


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("kind", ["plain", "chat", "adapter", "encoder"])
def test_a_trl_checkpoint_scores_as_it_did_in_training(kind, tokenizer, pairing, tmp_path):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import RewardConfig, RewardTrainer

    base, own = tiny(pad_token_id=None), tokenizer
    rows = [
        {"prompt": p, "chosen": a, "rejected": "Yes"} for p, a in zip(PROMPTS, ANSWERS, strict=True)
    ]
    if kind == "chat":
        own = with_template(tokenizer, TAGGED)
        rows = [{k: said("user" if k == "prompt" else "assistant", r[k]) for k in r} for r in rows]
    if kind == "encoder":
        base, own = deberta(), pairing
    trainer = RewardTrainer(
        str(save(tmp_path / "base", base, own)),
        RewardConfig(tmp_path / "out", max_steps=2, learning_rate=0.05, use_cpu=True, bf16=False),
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(task_type="SEQ_CLS") if kind == "adapter" else None,
    )
    trainer.train()
    expected = [logit(trainer.model, row["chosen_ids"]) for row in trainer.train_dataset]
    trainer.model.train()
    for reward in (tmp_path / "out" / "checkpoint-2", (trainer.model, trainer.processing_class)):
        assert open_reward(reward)(PROMPTS, ANSWERS) == pytest.approx(expected, abs=1e-4)
    assert trainer.model.training


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_pair_model_gets_two_segments(pairing, tmp_path):
    model, expected = deberta(), []
    for prompt, answer in zip(PROMPTS, ANSWERS, strict=True):
        first = pairing.encode(prompt)
        second = pairing.encode(answer)[1:]
        types = torch.tensor([[0] * len(first) + [1] * len(second)])
        expected.append(logit(model, first + second, token_type_ids=types))
    pairing.init_kwargs["model_input_names"] = pairing.model_input_names
    reward = open_reward(str(save(tmp_path, model, pairing)))
    assert reward(PROMPTS, ANSWERS) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("pad", "sizes"), [(0, [2, 1]), (EOS, [2, 1]), (None, [1, 1, 1])])
def test_batched_rewards_are_the_single_ones(tokenizer, pad, sizes):
    model, seen = decoder(pad_token_id=pad), []
    expected = [
        logit(model, tokenizer.encode(f"{p}{a}</s>")) for p, a in zip(PROMPTS, ANSWERS, strict=True)
    ]
    model.register_forward_hook(lambda module, inputs, out: seen.append(len(out.logits)))
    reward = hfwm.RewardModel(model, tokenizer, batch_size=2)
    assert reward(PROMPTS, ANSWERS) == pytest.approx(expected, abs=1e-4)
    assert seen == sizes


@pytest.mark.parametrize("format", ["plain", "chat", "pair"])
def test_long_prompts_are_cut_before_answers(pairing, format):
    model, seen = decoder(max_position_embeddings=60), []
    model.model.embed_tokens.register_forward_hook(lambda _, ids, out: seen.append(ids[0][0]))
    reward = hfwm.RewardModel(model, with_template(pairing, TAGGED), format=format)
    turns = said("user", PROSE) + said("assistant", "Yes.") + said("user", "And then?")
    for prompt, answer, kept in [
        (PROSE + " And then?", " Go home.", ["And then?", " Go home."]),
        (turns, " Go home.", ["And then?", " Go home."]),
        ("Why?" * 99, "Go home. " + "狐" * 99, ["Go home. 狐"]),
    ]:
        reward([prompt], [answer])
        assert seen[-1][-1] == EOS
        assert (0 if prompt is turns else 55) < len(seen[-1]) <= 60
        assert all(part in pairing.decode(seen[-1]) for part in kept)
    assert "?" not in pairing.decode(seen[-1])


def test_what_is_no_reward_model_is_refused(tokenizer, tmp_path):
    from peft import LoraConfig, get_peft_model

    base = save(tmp_path / "writer", tiny(), tokenizer)
    adapter = get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), LoraConfig())
    for folder in (base, save(tmp_path / "adapter", adapter, tokenizer)):
        with pytest.raises(ValueError, match="not a trained reward model"):
            open_reward(folder)
    with pytest.raises(ValueError, match="3 labels"):
        open_reward((decoder(num_labels=3), tokenizer))
    for wrong in (None, 3, decoder()):
        with pytest.raises(TypeError, match="A reward is"):
            open_reward(wrong)


def test_a_rewards_own_code_runs_only_when_asked(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr("builtins.input", lambda question: "y")
    model = tiny(hf.BertForSequenceClassification, hf.BertConfig, num_labels=1)
    folder, sign = save(tmp_path / "own", model, tokenizer), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers as hf\nopen({str(sign)!r}, 'w').close()\n"
        "class Config(hf.BertConfig):\n    model_type = 'own'\n"
        "class Model(hf.BertForSequenceClassification):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="trust_remote_code"):
        hfwm.BestOfN(tokenizer, folder)
    assert not sign.exists()
    hfwm.BestOfN(tokenizer, folder, trust_remote_code=True)
    assert sign.exists()


def test_a_reward_model_refuses_to_judge_without_the_prompt(model, tokenizer):
    best = hfwm.BestOfN(tokenizer, (decoder(), tokenizer))
    settings = {"do_sample": True, "max_new_tokens": 2, "custom_generate": best}
    with pytest.raises(ValueError, match="input_ids"):
        model.generate(inputs_embeds=torch.zeros(1, 3, 16), **settings)


def test_functions_get_messages_for_chats_and_strings_for_text_with_no_trial_call():
    from trl.rewards import get_soft_overlong_punishment, think_format_reward

    arguments = [said("user", "Why?")] * 2, ["<think>a</think>b", "b"], [[5] * 9, [5]]
    calls = []

    def lengths(completions):
        calls.append(completions)
        return map(len, completions)

    assert open_reward(lengths)(["Why?"] * 2, arguments[1]) == [17, 1]
    assert open_reward(lengths)(arguments[0], ["", "b"]) == [1, 1]
    assert calls == [arguments[1], [said("assistant", ""), said("assistant", "b")]]
    assert open_reward(think_format_reward)(*arguments) == [1, 0]
    assert open_reward(get_soft_overlong_punishment(5, 2))(*arguments) == [-1, 0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda: [1, math.nan], ValueError, "NaN or None for 1 of 2"),
        (lambda: [None, None], ValueError, "NaN or None for 2 of 2"),
        (lambda: [1], ValueError, "1 numbers for 2"),
        (lambda: 1 / 0, RuntimeError, "<lambda> failed.*ZeroDivisionError"),
        (lambda: ["good", "bad"], RuntimeError, "failed to give a number"),
        (lambda solution, **others: [], RuntimeError, "solution"),
    ],
)
def test_a_failing_reward_is_named(function, error, message):
    with pytest.raises(error, match=message):
        open_reward(function)(["a", "b"], ["c", "d"])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_is_read_back_from_its_tokens(tokenizer, name):
    tokenizer = with_template(tokenizer, TEMPLATES[name])
    words = st.text(st.sampled_from("user assistant\n.*\\狐é"), min_size=1).map(str.strip)

    @given(st.lists(words, min_size=1, max_size=6))
    def check(texts):
        has_system = len(texts) % 2 == 0 and name != "no system role"
        roles = ["system"] * has_system + ["user", "assistant"] * 3
        chat = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
        chat = chat if chat[-1]["role"] == "user" else chat[:-1]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert recover_prompt(tokenizer, ids) == (chat, "")

    check()
    assert recover_prompt(tokenizer, tokenizer.encode("<s> Plain text ")) == (" Plain text ", "")


def test_a_reward_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(OSError, match=r"reward model .*missing"):
        open_reward(tmp_path / "missing")


def test_an_async_function_works_also_inside_an_event_loop():
    async def lengths(completions, **kwargs):
        await asyncio.sleep(0)
        return [len(completion) for completion in completions]

    async def in_a_notebook():
        return open_reward(lengths)(["a", "b"], ["", "four"])

    assert open_reward(lengths)(["a", "b"], ["", "four"]) == [0, 4]
    assert asyncio.run(in_a_notebook()) == [0, 4]


def test_a_function_gets_each_prompts_own_column(writer, tokenizer):
    def near(prompts, completions, target, **kwargs):
        assert target == [{"a": 0, "b": 999}[prompt] for prompt in prompts]
        return [-abs(len(text) - goal) for text, goal in zip(completions, target, strict=True)]

    best = hfwm.BestOfN(tokenizer, near)
    pipe = hf.pipeline("text-generation", model=writer, tokenizer=tokenizer)
    settings = {"custom_generate": best, "max_new_tokens": 8, "reward_kwargs": {"target": [0, 999]}}
    pipe(["a", "b"], batch_size=2, **settings)
    for ranking, pick in zip(best.rankings, (min, max), strict=True):
        assert len(ranking.best.text) == pick(len(c.text) for c in ranking.candidates)
    with pytest.raises(ValueError, match="one value for each of the 1 prompts"):
        pipe(["a", "b"], **settings)
