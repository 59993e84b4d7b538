"""Fine-tunes one model on marked answers and on unmarked ones, and tests both for the mark.

python benchmarks/radioactivity.py DATA REPORT.json, with the report of benchmarks/schemes.py
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import KEY, SMALL, heading, load, row, unseen_prompts
from transformers import Trainer, TrainingArguments

import hfwm
from hfwm.loading import open_model
from hfwm.results.terminal import format_p
from hfwm.strategies.prompts import encode_prompts

TRAINED = 16  # of the 24 prompts, each with two answers


def fine_tuned(pairs: list[tuple[str, str]]):
    model, rows = open_model(SMALL), []
    for prompt, answer in pairs:
        lead_in = encode_prompts(model, tokenizer, [prompt]).input_ids[0].tolist()
        ids = tokenizer.encode(answer, add_special_tokens=False)
        rows.append({"input_ids": lead_in + ids, "labels": [-100] * len(lead_in) + ids})
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=1,
            learning_rate=1e-4,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        Trainer(model, arguments, train_dataset=rows).train()
    return model


def cell(model, pairs: list[tuple[str, str]]) -> str:
    prompts, texts = zip(*pairs, strict=True)
    found = hfwm.radioactivity(model, tokenizer, hfwm.TextSeal(KEY), texts, prompts=prompts)
    return f"p = {format_p(found.log10_p)} (z = {found.z_score:.1f}, {found.n_scored:,} contexts)"


data, path = map(Path, sys.argv[1:])
tokenizer, prompts = load(SMALL)[1], unseen_prompts(data)[-24:]
pairs = {
    arm["name"]: [(p, text) for p, own in zip(prompts, arm["answers"], strict=True) for text in own]
    for arm in json.loads(path.read_text())["arms"]
}
seen, unseen = pairs["TextSeal"][: 2 * TRAINED], pairs["TextSeal"][2 * TRAINED :]
heading("Radioactivity", "Fine-tuned on", "Reading the marked training set", "Reading new answers")
for name in ("TextSeal", "unmarked"):
    model = fine_tuned(pairs[name][: 2 * TRAINED])
    row(f"{name} answers", cell(model, seen), cell(model, unseen))
