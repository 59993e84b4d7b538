"""How fast `BestOfN` is, and what it gains. REWARD is the folder that reward_model.py writes.

python benchmarks/best_of_n.py speed | loop
python benchmarks/best_of_n.py gain DATA REWARD CACHE
"""

import json
import sys
from functools import partial
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers as hf
from common import (
    KEY,
    SAMPLING,
    SMALL,
    describe_machine,
    heading,
    load,
    median_seconds,
    read_rows,
    row,
    unseen_prompts,
)

import hfwm
from hfwm.strategies.answers import answers

PLOT = Path(__file__).parent.parent / "docs" / "best-of-n.svg"
SIZES = (1, 2, 4, 8)
PROMPTS, TOKENS = 32, 80
SCHEMES = ("TextSeal", "RandomizedGumbel")
UNMARKED = "no watermark"


def timed_row(label: str, shape: tuple[int, int], n: int, rounds: int) -> None:
    """32 new tokens for each of n candidates. The reward is free."""
    model, tokenizer = load(SMALL)
    prose = tokenizer.encode((PLOT.parent.parent / "LICENSE").read_text())
    ids = torch.tensor(prose[: shape[0] * shape[1]]).view(shape)
    lengths = {"min_new_tokens": 32, "max_new_tokens": 32}
    run = partial(model.generate, ids, do_sample=True, **lengths, **SAMPLING)
    best = hfwm.BestOfN(tokenizer, lambda completions: map(len, completions), n)
    arms = {
        "green list": partial(run, watermarking_config=hf.WatermarkingConfig()),
        UNMARKED: run,
    }
    arms = {name: partial(arm, num_return_sequences=n) for name, arm in arms.items()}
    arms["ours"] = partial(run, watermarking_config=hfwm.TextSeal(KEY), custom_generate=best)
    on_another_cpu = patch("hfwm.products.faster_product", lambda: None)
    arms["stock products"] = on_another_cpu(lambda: arms["ours"]())
    green, plain, *ours = median_seconds(arms, rounds).values()
    ratios = (" / ".join(f"{peer / own:.2f}×" for own in ours) for peer in (green, plain))
    row(label, f"{green:.2f}", f"{plain:.2f}", " / ".join(f"{own:.2f}" for own in ours), *ratios)


OURS = "BestOfN / the same with torch's own matrix products"
COLUMNS = ("green list", UNMARKED, OURS, "against the green list", "against no watermark")


def speed() -> None:
    heading("Four candidates of 32 tokens, seconds", "Prompts", *COLUMNS)
    timed_row("1 of 512 tokens", (1, 512), 4, 3)
    timed_row("1 of 8 tokens", (1, 8), 4, 2)


def loop() -> None:
    heading("One answer of 32 tokens, seconds", "Prompts", *COLUMNS)
    timed_row("32 of 5 tokens", (32, 5), 1, 3)


def candidates(name: str, data: Path, reward: str, cache: Path) -> np.ndarray:
    """[prompts, 8, 3]: each candidate's reward, log10 p, and the place of its first copy."""
    path = cache / f"best-of-n-{name}.json"
    wm = None if name == UNMARKED else getattr(hfwm, name)(KEY)
    model, tokenizer = load(SMALL)
    if not path.exists():
        trained_on = " ".join({pair["prompt"] for pair in read_rows(data, "preferences")})
        prompts = [p for p in unseen_prompts(data) if len(p) < 100 and p not in trained_on]
        prompts, rankings = prompts[-PROMPTS:], []
        best = hfwm.BestOfN(tokenizer, reward, max(SIZES), on_ranking=rankings.append)
        settings = {"max_new_tokens": TOKENS, "custom_generate": best, **SAMPLING}
        torch.manual_seed(0)
        for start in range(0, PROMPTS, 8):
            answers(model, tokenizer, prompts[start : start + 8], wm, **settings)
        cache.mkdir(exist_ok=True)
        path.write_text(json.dumps([[(a.text, a.reward) for a in r.candidates] for r in rankings]))
    detector, table = hfwm.Detector(wm or hfwm.TextSeal(KEY), tokenizer), []
    for drawn in json.loads(path.read_text()):
        texts, rewards = zip(*drawn, strict=True)
        log10_p = [result.log10_p for result in detector.detect_batch(texts)]
        table.append([rewards, log10_p, list(map(texts.index, texts))])
    return np.array(table).transpose(0, 2, 1)


def winners(table: np.ndarray, n: int) -> np.ndarray:
    """[prompts, subsets, 3], the best of every n of a prompt's candidates."""
    subsets = table[:, list(combinations(range(table.shape[1]), n))]
    return np.take_along_axis(subsets, subsets[..., :1].argmax(2, keepdims=True), 2)[:, :, 0]


def mean_and_margin(by_prompt: np.ndarray) -> tuple[float, float]:
    return by_prompt.mean(), 1.96 * by_prompt.std(ddof=1) / np.sqrt(len(by_prompt))


def gain(data: str, reward: str, cache: str) -> None:
    tables = {n: candidates(n, Path(data), reward, Path(cache)) for n in (UNMARKED, *SCHEMES)}
    unmarked = tables[UNMARKED][..., 0]
    centre, sigma = unmarked.mean(1), unmarked.std(1, ddof=1).mean()
    gains, detected = {}, {}
    title = f"Reward over unmarked text in σ = {sigma:.3f}, and share detected at 0.1%"
    heading(title, "Watermark", "distinct of 8", *(f"N = {n}" for n in SIZES))
    for name, table in tables.items():
        best = [winners(table, n) for n in SIZES]
        gains[name] = [mean_and_margin((own[..., 0].mean(1) - centre) / sigma) for own in best]
        detected[name] = [mean_and_margin(100 * (own[..., 1] <= -3).mean(1)) for own in best]
        distinct = np.mean([len(set(firsts)) for firsts in table[..., 2]])
        cells = zip(gains[name], detected[name], strict=True)
        row(name, f"{distinct:.1f}", *(f"{g:.2f} ± {e:.2f}, {d:.0f}%" for (g, e), (d, _) in cells))
    bound = 0.677 * np.sqrt(np.log(SIZES))
    row("0.677 √(ln N)", "", *(f"{value:.2f}" for value in bound))
    plot(gains, detected, bound)


def plot(gains: dict, detected: dict, bound: np.ndarray) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "hfwm", "svg.fonttype": "none"})
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    places = np.arange(len(SIZES))
    for axes, curves in [(left, gains), (right, detected)]:
        for index, (name, points) in enumerate(curves.items()):
            shifted = places + 0.04 * (index - 1)
            colour = "0.3" if name == UNMARKED else None
            axes.errorbar(
                shifted,
                *np.transpose(points),
                fmt="o^s"[index] + "-",
                label=name,
                c=colour,
                lw=1.2,
                ms=4,
            )
        axes.set(xticks=places, xticklabels=SIZES, xlabel="N")
        axes.spines[["top", "right"]].set_visible(False)
    left.plot(places, bound, "k--", lw=1, label="0.677 √(ln N)")
    left.set(ylabel="reward over one unmarked answer, in σ")
    right.set(ylabel="detected at p ≤ 0.001, %", ylim=(-4, 100))
    left.legend(frameon=False)
    figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    describe_machine()
    {"speed": speed, "loop": loop, "gain": gain}[sys.argv[1]](*sys.argv[2:])
