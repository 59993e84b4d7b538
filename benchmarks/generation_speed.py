"""How fast marking is, beside no watermark and transformers' own.

python benchmarks/generation_speed.py [step] [schemes] [generate]
"""

import sys
from functools import partial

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
    row,
)

import hfwm
from hfwm.sampling.filters import Filters
from hfwm.schemes import SCHEMES

VOCABULARY = 151_936
TOPICS = ["tides", "jazz", "bread", "chess", "glaciers", "bees", "Rome", "sleep"]
WORK = {
    "top-k and top-p": SAMPLING,
    "the same, 4,000 tokens in": {**SAMPLING, "length": 4000},
    "top-p alone": {"temperature": 0.7, "top_p": 0.9},
    "the same, flat logits": {"temperature": 0.7, "top_p": 0.9, "spread": 1},
    "min-p alone": {"temperature": 0.7, "min_p": 0.05},
    "no truncation": {"temperature": 0.7},
}


def sampling_step(batch: int, mark, device="cpu", spread=3, length=200, **settings):
    """A step as `generate` runs it: the processors that it builds, softmax, and the draw."""
    if mark is Filters:
        processors = Filters(**settings)
    else:
        config = hf.GenerationConfig(do_sample=True, watermarking_config=mark, **settings)
        shape = hf.GPT2Config(vocab_size=VOCABULARY, n_embd=4, n_layer=1, n_head=1)
        processors = hf.GPT2LMHeadModel(shape)._get_logits_processor(config, 0, device=device)
    torch.manual_seed(0)
    logits = spread * torch.randn(batch, VOCABULARY, device=device)
    ids = torch.randint(VOCABULARY, (batch, length), device=device)
    return lambda: processors(ids, logits).softmax(-1).multinomial(1)


def every_scheme() -> dict:
    marks = {kind.__name__: kind(KEY) for kind in SCHEMES if issubclass(kind, hfwm.TokenScheme)}
    selfhash = hfwm.Kirchenbauer(KEY, seeding="selfhash")
    spans = hfwm.TextSeal(KEY, skip_between=[([1, 2, 3], [4, 5, 6])])
    return {"no watermark": None, **marks, "selfhash": selfhash, "`skip_between`": spans}


def compare(label: str, seconds: dict, unit: float) -> None:
    marked = [seconds["TextSeal"], seconds["Kirchenbauer"]]
    ratios = (" / ".join(f"{seconds[peer] / own:.2f}×" for own in marked) for peer in ARMS[:2])
    row(label, *(f"{seconds[arm] * unit:.1f}" for arm in ARMS), *ratios)


ARMS = [
    "no watermark",
    "transformers' green list",
    "our filters, no mark",
    "TextSeal",
    "Kirchenbauer",
]
COLUMNS = [*ARMS, "against no watermark", "against the green list"]
MARKS = [None, hf.WatermarkingConfig(), Filters, hfwm.TextSeal(KEY), hfwm.Kirchenbauer(KEY)]


def step() -> None:
    heading("A whole sampling step, ms", "Work", *COLUMNS)
    for label, batch in [("top-k and top-p", 1), *((label, 16) for label in WORK)]:
        make = partial(sampling_step, batch, **WORK[label])
        arms = {arm: make(mark) for arm, mark in zip(ARMS, MARKS, strict=True)}
        compare(f"{label}, batch {batch}", median_seconds(arms, 11), 1000)


def schemes() -> None:
    heading("Every scheme's step at batch 16", "Scheme", "ms", "against no watermark")
    marks = every_scheme()
    marks["transformers' SynthID"] = hf.SynthIDTextWatermarkingConfig(5, list(range(30)))
    arms = {name: sampling_step(16, mark, **SAMPLING) for name, mark in marks.items()}
    seconds = median_seconds(arms, 7)
    for name, own in seconds.items():
        row(name, f"{own * 1000:.1f}", f"{seconds['no watermark'] / own:.2f}×")


def generate() -> None:
    model, tokenizer = load(SMALL)
    pipe = hf.pipeline("text-generation", model=model, tokenizer=tokenizer)
    heading(f"{SMALL}, ms for each of 32 new tokens, prefill included", "Work", *COLUMNS)
    for interface, batch, rounds in [("generate", 32, 3), ("generate", 1, 7), ("pipeline", 32, 2)]:
        prompts = [f"Some facts about {TOPICS[n % 8]}:" for n in range(batch)]
        if interface == "pipeline":
            run = partial(pipe, prompts, batch_size=batch)
        else:
            run = partial(model.generate, **tokenizer(prompts, padding=True, return_tensors="pt"))
        run = partial(run, do_sample=True, min_new_tokens=32, max_new_tokens=32)
        arms = {
            arm: partial(run, watermarking_config=mark, **SAMPLING)
            for arm, mark in zip(ARMS, MARKS, strict=True)
        }
        stock_off = {"temperature": 1.0, "top_k": 0, "top_p": 1.0}
        arms[ARMS[2]] = partial(run, logits_processor=[Filters(**SAMPLING)], **stock_off)
        compare(f"`{interface}`, batch {batch}", median_seconds(arms, rounds), 1000 / 32)


if __name__ == "__main__":
    describe_machine()
    for part in (step, schemes, generate):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
