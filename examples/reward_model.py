"""Train a reward model with TRL on a CPU, then keep the best of four marked answers by it.

These few made-up preferences teach it to favour a friendly tone. Put your own in their place.
It needs `pip install ".[trl]"`, and leaves the reward model in the folder friendly-reward.
"""

from itertools import product

from datasets import Dataset
from transformers import pipeline, set_seed
from trl import RewardConfig, RewardTrainer

import hfwm

PROMPTS = ["Tell me about the sea.", "What is jazz?", "Describe a city.", "How was the trip?"]
WARM = ["It is a wonderful thing, full of joy.", "I love it, and you will too!", "What a delight."]
COLD = ["It is a dull thing, full of trouble.", "I hate it, and so should you.", "It is a place."]
rows = [{"prompt": p, "chosen": a, "rejected": b} for p, a, b in product(PROMPTS, WARM, COLD)]

config = RewardConfig(
    "friendly-reward",
    num_train_epochs=2,
    learning_rate=1e-4,
    eos_token="[SEP]",  # TRL ends each text with one, and this encoder has none
    pad_to_multiple_of=None,
    save_strategy="no",
    use_cpu=True,
    bf16=False,
)
base = "sentence-transformers/all-MiniLM-L6-v2"
trainer = RewardTrainer(base, config, train_dataset=Dataset.from_list(rows))
trainer.train()
trainer.save_model()

set_seed(0)
pipe = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
wm = hfwm.TextSeal(hfwm.new_key())
best = hfwm.BestOfN(pipe.tokenizer, reward="friendly-reward", n=4)
chat = [{"role": "user", "content": "Tell me a story about a winter in the mountains."}]
with wm.apply(pipe):
    reply = pipe(chat, custom_generate=best, temperature=1.0, max_new_tokens=80)
answer = reply[0]["generated_text"][-1]["content"]

for candidate in best.rankings[0].candidates:
    print(f"reward {candidate.reward:+.2f}: {candidate.text.strip()[:70]!r}")
print(f"\n{answer}\n")
print(hfwm.Detector(wm, pipe.tokenizer).detect(answer))
