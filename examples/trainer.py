"""Fine-tunes a model on marked text, and watches the mark rub off on it.

pip install ".[trl]"  # it brings accelerate, which Trainer needs
python examples/trainer.py [MODEL]
"""

import sys
from tempfile import TemporaryDirectory

from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments, pipeline

import hfwm

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
pipe = pipeline("text-generation", name, dtype="float32")
model, tokenizer = pipe.model, pipe.tokenizer
tokenizer.pad_token = tokenizer.eos_token
wm = hfwm.TextSeal(hfwm.new_key())
prompts = ["The old lighthouse", "Last winter, the city", "A new study of bees", "My first job"]

# Marked text stands in for a training set that somebody scraped from your product.
with wm.apply(pipe):
    outputs = pipe(prompts, max_new_tokens=60, temperature=1.0, num_return_sequences=4)
texts = [output["generated_text"] for own in outputs for output in own]
rows = [tokenizer(text) for text in texts]

with TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        num_train_epochs=2,
        learning_rate=3e-4,
        per_device_train_batch_size=4,
        eval_strategy="epoch",
        eval_on_start=True,
        save_strategy="no",
        report_to="none",
        dataloader_pin_memory=False,
    )
    trainer = Trainer(
        model,
        arguments,
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=rows,
        eval_dataset=rows[:2],
        processing_class=tokenizer,
    )
    callback = hfwm.WatermarkCallback(wm, prompts, radioactivity_texts=texts, max_new_tokens=60)
    callback.attach(trainer)
    trainer.train()

for entry in trainer.state.log_history:
    if "eval_watermark_detected" in entry:
        print(
            f"Step {entry['step']}: {entry['eval_watermark_detected']:.0%} of new marked answers "
            f"detected; radioactivity log10 p = {entry['eval_watermark_radioactivity_log10_p']:.1f}"
        )
