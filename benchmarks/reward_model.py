"""Train the small reward model that best_of_n.py ranks by, and report its held-out accuracy.

python benchmarks/reward_model.py DATA FOLDER
"""

import sys
import zlib
from pathlib import Path

import numpy as np
from common import heading, read_rows, row
from datasets import Dataset
from trl import RewardConfig, RewardTrainer

from hfwm.strategies.rewards import open_reward

BASE = "sentence-transformers/all-MiniLM-L6-v2"


def is_held_out(prompt: str) -> bool:
    """A prompt has several pairs, so the split is by prompt."""
    return zlib.crc32(prompt.encode()) % 5 == 0


def train(pairs: list[dict], folder: str) -> None:
    config = RewardConfig(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=4,
        learning_rate=5e-5,
        max_length=160,
        pad_to_multiple_of=None,
        eos_token="[SEP]",
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    )
    trainer = RewardTrainer(BASE, config, train_dataset=Dataset.from_list(pairs))
    print(f"{len(trainer.train_dataset)} of {len(pairs)} pairs are short enough to train on")
    trainer.train()
    trainer.save_model()


def report(pairs: list[dict], folder: str) -> None:
    texts = sorted({(pair["prompt"], pair[side]) for pair in pairs for side in SIDES})
    rewards = dict(zip(texts, open_reward(folder)(*zip(*texts, strict=True)), strict=True))
    prompts, cluster = np.unique([pair["prompt"] for pair in pairs], return_inverse=True)
    heading(f"{len(pairs)} held-out pairs of {len(prompts)} prompts", "Judge", "Accuracy", "95%")
    for name, judge in [("reward model", rewards.get), ("longer wins", lambda text: len(text[1]))]:
        scores = np.array([[judge((p["prompt"], p[side])) for side in SIDES] for p in pairs])
        right = (np.sign(scores[:, 0] - scores[:, 1]) + 1) / 2
        error = np.linalg.norm(np.bincount(cluster, right - right.mean())) / len(pairs)
        row(name, f"{right.mean():.1%}", f"± {1.96 * error:.1%}")


SIDES = ("chosen", "rejected")

if __name__ == "__main__":
    data, folder = sys.argv[1:]
    pairs = read_rows(Path(data), "preferences")
    if not Path(folder, "config.json").exists():
        train([pair for pair in pairs if not is_held_out(pair["prompt"])], folder)
    report([pair for pair in pairs if is_held_out(pair["prompt"])], folder)
