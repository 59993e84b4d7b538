"""`WatermarkCallback` in real trainers. Run as a script, this is one process of a launch."""

import json
import os
import pickle
import random
import runpy
import socket
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import (
    AutoTokenizer,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import hfwm
from tests.helpers import KEY, PROSE, ROOT, tiny

WM = hfwm.TextSeal(KEY)
PROMPTS = ["the license", "a work", "any copy"]
ROWS = [{"input_ids": ids, "labels": ids} for ids in np.arange(10, 74).reshape(8, 8).tolist()]
ARGUMENTS = {
    "max_steps": 4,
    "eval_strategy": "steps",
    "eval_steps": 2,
    "logging_steps": 1,
    "save_strategy": "no",
    "per_device_train_batch_size": 2,
    "use_cpu": True,
    "disable_tqdm": True,
    "report_to": "none",
}


def words_only(tokenizer):
    """Generation settings under which a random model's text gives its ids back."""
    pieces = tokenizer.batch_decode([[token] for token in range(1024)])
    return {
        "max_new_tokens": 40,
        "suppress_tokens": [
            n for n, p in enumerate(pieces) if not (p[:1] == " " and p[1:].isalpha())
        ],
    }


def new_trainer(folder, tokenizer, callbacks=None, eval_dataset=ROWS, model=None, **arguments):
    return Trainer(
        model or tiny(attention_dropout=0.5),
        TrainingArguments(str(folder), **ARGUMENTS | arguments),
        train_dataset=ROWS,
        eval_dataset=eval_dataset,
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def attach(trainer, wm=WM, prompts=PROMPTS, **settings):
    settings = words_only(trainer.processing_class) | settings
    return hfwm.WatermarkCallback(wm, prompts, **settings).attach(trainer)


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def evidence_as_reward(tokenizer):
    return lambda completions: [
        -r.log10_p for r in hfwm.Detector(WM, tokenizer).detect_batch(completions)
    ]


def test_metrics_reach_the_result_the_history_and_the_reporters(tmp_path, tokenizer):
    class Reporter(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            reported.update(logs)

    reported = {}
    trainer = new_trainer(tmp_path, tokenizer, [Reporter()])
    reward = evidence_as_reward(tokenizer)
    attach(trainer, prompts=PROMPTS[:1], reward=reward, radioactivity_texts=[PROSE[:900]])
    metrics = trainer.evaluate()
    own = {name: value for name, value in metrics.items() if "watermark" in name}
    assert own.items() <= reported.items()
    assert own.items() <= trainer.state.log_history[-1].items()
    evidence = -own["eval_watermark_median_log10_p"]
    assert evidence > 10
    assert own == {
        "eval_watermark_detected": 1,
        "eval_watermark_median_log10_p": -evidence,
        "eval_watermark_evidence_per_token": pytest.approx(evidence / 40),
        "eval_watermark_false_positives": 0,
        "eval_watermark_reward_gap": pytest.approx(evidence, abs=3),
        "eval_watermark_radioactivity_log10_p": pytest.approx(0, abs=3),
    }


def test_training_is_untouched_and_no_key_is_saved(tmp_path, tokenizer):
    def noisy_reward(completions):
        return [random.random() + np.random.rand() + torch.rand(1).item() for _ in completions]

    runs = []
    for marked in (False, True):
        trainer = new_trainer(
            tmp_path / str(marked),
            tokenizer,
            save_strategy="steps",
            save_steps=2,
        )
        if marked:
            callback = attach(trainer, reward=noisy_reward, radioactivity_texts=[PROSE[:200]])
        trainer.train()
        draws = random.random(), np.random.rand(), torch.rand(1).item()
        runs.append((logged(trainer, "loss"), logged(trainer, "eval_loss"), draws))
    assert runs[0] == runs[1]
    assert logged(trainer, "eval_watermark_detected") == [1, 1]
    saved = {path.name: path.read_bytes() for path in tmp_path.glob("True/checkpoint-4/*")}
    for name in ("model.safetensors", "generation_config.json", "config.json"):
        assert saved[name] == (tmp_path / "False" / "checkpoint-4" / name).read_bytes()
    callback.trainer = callback._reward = callback._given_reward = None  # none can be pickled
    for content in (*saved.values(), pickle.dumps(callback)):
        for key in (KEY, *(own.reveal() for own in WM.hash_keys)):
            assert str(key).encode() not in content
            assert key.to_bytes(8, "little") not in content


def test_it_picks_the_best_model_and_stops_early(tmp_path, tokenizer):
    trainer = new_trainer(
        tmp_path,
        tokenizer,
        [EarlyStoppingCallback()],
        max_steps=20,
        save_strategy="steps",
        save_steps=2,
        load_best_model_at_end=True,
        metric_for_best_model="watermark_detected",
    )
    attach(trainer)
    trainer.train()
    assert (trainer.state.global_step, trainer.state.best_metric) == (4, 1)
    assert trainer.state.best_model_checkpoint.endswith("checkpoint-2")


def test_several_datasets_and_several_watermarks(tmp_path, tokenizer):
    trainer = new_trainer(tmp_path, tokenizer, eval_dataset={"a": ROWS, "b": ROWS})
    attach(trainer).attach(trainer)
    with pytest.raises(ValueError, match="name="):
        attach(trainer)
    attach(trainer, hfwm.Kirchenbauer(KEY, delta=0), name="none")
    trainer.train()
    assert logged(trainer, "eval_watermark_detected") == [1, 1]
    assert logged(trainer, "eval_none_detected") == [0, 0]


def test_one_of_several_datasets_gets_no_figures_from_an_earlier_step(tmp_path, tokenizer):
    trainer = new_trainer(tmp_path, tokenizer, eval_dataset={"a": ROWS, "b": ROWS}, max_steps=3)
    trainer.args.eval_strategy = "no"
    attach(trainer)
    trainer.evaluate()
    with pytest.warns(UserWarning, match="never evaluates"):
        trainer.train()
    trainer.evaluate({"b": ROWS})
    assert [e["step"] for e in trainer.state.log_history if "eval_watermark_detected" in e] == [3]


def test_trl_with_an_adapter(tmp_path, tokenizer):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    data = Dataset.from_dict({"text": PROSE[:800].split(",")})
    trainer = SFTTrainer(
        tiny(eos_token_id=2),
        SFTConfig(str(tmp_path), **ARGUMENTS, bf16=False),
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
        peft_config=LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]),
    )
    attach(trainer, prompts=data.select(range(1, 3))["text"], radioactivity_texts=[PROSE[:200]])
    trainer.train()
    assert logged(trainer, "eval_watermark_detected") == [1, 1]


def test_a_sentence_watermark(tmp_path, tokenizer, novelist, sem):
    trainer = new_trainer(tmp_path, tokenizer, model=deepcopy(novelist))
    callback = hfwm.WatermarkCallback(sem, ["a"], max_new_tokens=150, fpr=0.01).attach(trainer)
    callback.on_train_begin()
    metrics = trainer.evaluate()
    assert (metrics["eval_watermark_detected"], metrics["eval_watermark_false_positives"]) == (1, 0)
    with pytest.raises(TypeError, match="token watermark"):
        hfwm.WatermarkCallback(sem, ["a"], radioactivity_texts=["text"])


def test_mistakes_show_before_training(tmp_path, tokenizer):
    trainer = new_trainer(tmp_path, tokenizer, [hfwm.WatermarkCallback(WM, PROMPTS)])
    with pytest.raises(ValueError, match=r"attach\(trainer\)"):
        trainer.train()
    with pytest.raises(ValueError, match="pass tokenizer="):
        hfwm.WatermarkCallback(WM, PROMPTS).attach(new_trainer(tmp_path, None))
    with pytest.raises(ValueError, match="Unigram"):
        hfwm.WatermarkCallback(hfwm.Unigram(KEY), PROMPTS, radioactivity_texts=["text"])
    for wrong, cause in (({"temprature": 1}, "temprature"), ({"max_new_tokens": 9999}, "not fit")):
        trainer = attach(new_trainer(tmp_path, tokenizer), **wrong).trainer
        with pytest.raises(ValueError, match=cause):
            trainer.train()
        assert trainer.state.global_step == 0


def test_the_example(tmp_path, tokenizer, monkeypatch, capsys):
    model = tiny()
    model.generation_config.suppress_tokens = words_only(tokenizer)["suppress_tokens"]
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    monkeypatch.setattr("sys.argv", ["trainer.py", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "trainer.py")
    assert "Step 8: 100% of new marked answers detected" in capsys.readouterr().out


def test_two_processes_share_the_prompts_and_agree(tmp_path, tokenizer):
    tokenizer.save_pretrained(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, tmp_path],
            cwd=ROOT,
            env=os.environ | launch | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert (set(first.pop("prompts")), set(second.pop("prompts"))) == (
        {*PROMPTS[::2]},
        {PROMPTS[1]},
    )
    assert first == second
    assert first["losses"][0] == first["losses"][1]
    assert first["detected"] == first["lone"] == [1, 1]


def one_of_two_processes(folder):
    def reward(prompts, completions):
        seen.extend(prompts)
        return [0] * len(completions)

    seen, losses, tokenizer = [], [], AutoTokenizer.from_pretrained(folder)
    for marked in (False, True):
        trainer = new_trainer(folder, tokenizer, ddp_backend="gloo")
        if marked:
            attach(trainer, reward=reward, radioactivity_texts=[PROSE[:200]])
            attach(trainer, prompts=PROMPTS[:1], name="lone")  # one process gets no prompt
        trainer.train()
        losses.append(logged(trainer, "loss"))
    result = {
        "prompts": seen,
        "losses": losses,
        "detected": logged(trainer, "eval_watermark_detected"),
        "log10_p": logged(trainer, "eval_watermark_median_log10_p"),
        "lone": logged(trainer, "eval_lone_detected"),
    }
    (folder / f"{trainer.args.process_index}.json").write_text(json.dumps(result))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    one_of_two_processes(Path(sys.argv[1]))
