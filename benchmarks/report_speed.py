"""What `evaluate`, the callback and `radioactivity` add to the model's own work.

python benchmarks/report_speed.py DATA
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import KEY, SAMPLING, describe_machine, heading, load, median_seconds, read_rows, row
from transformers import Trainer, TrainingArguments

import hfwm

model, tokenizer = load("distilbert/distilgpt2")
wm = hfwm.TextSeal(KEY)
news = [r for r in read_rows(Path(sys.argv[1]), "human") if r["domain"] == "news"]
ids = torch.tensor([tokenizer.encode(r["text"])[:128] for r in news if r["lang"] == "en"][:8])
prompts, texts = tokenizer.batch_decode(ids[:, :8]), tokenizer.batch_decode(ids)
settings = SAMPLING | {"max_new_tokens": 40, "min_new_tokens": 40}


def generate_twice() -> None:
    for _ in range(2):
        model.generate(ids[:, :8], do_sample=True, **settings)


with TemporaryDirectory() as folder:
    arguments = TrainingArguments(folder, use_cpu=True, report_to="none", disable_tqdm=True)
    trainer = Trainer(model, arguments, processing_class=tokenizer)
    callback = hfwm.WatermarkCallback(wm, prompts, **settings).attach(trainer)
    arms = {
        "generate": generate_twice,
        "evaluate": lambda: hfwm.evaluate(
            model, tokenizer, wm, prompts, samples=1, progress=False, **settings
        ),
        "callback": lambda: callback.on_evaluate(metrics={}),
        "forward": torch.no_grad()(lambda: model(ids, use_cache=False)),
        "radioactivity": lambda: hfwm.radioactivity(model, tokenizer, wm, texts),
    }
    seconds = median_seconds(arms, rounds=3)

describe_machine()
heading("Reports and training", "Work", "s", "Beside", "Its s", "Ratio")
for job, bare in (("evaluate", "generate"), ("callback", "generate"), ("radioactivity", "forward")):
    ratio = seconds[job] / seconds[bare]
    row(job, f"{seconds[job]:.2f}", bare, f"{seconds[bare]:.2f}", f"{ratio:.2f}×")
