"""How fast marking is, beside no watermark and transformers' own.

python benchmarks/generation_speed.py [step] [schemes] [repeats] [generate] [command]
"""

import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers as hf
from common import (
    KEY,
    SAMPLING,
    SCHEMES,
    SMALL,
    describe_machine,
    heading,
    load,
    median_seconds,
    row,
)

import hfwm
from hfwm.sampling.filters import Filters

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
        model, prompts = hf.GPT2LMHeadModel(shape), torch.zeros(batch, 0)
        processors = model._get_logits_processor(config, 0, prompts, device=device)
    torch.manual_seed(0)
    logits = spread * torch.randn(batch, VOCABULARY, device=device)
    ids = torch.randint(VOCABULARY, (batch, length), device=device)
    return lambda: processors(ids, logits).softmax(-1).multinomial(1)


def every_scheme() -> dict:
    marks = {kind.__name__: kind(KEY) for kind in SCHEMES}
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
    labels = ("top-k and top-p", "top-p alone", "min-p alone", "no truncation")
    heading("Every scheme's step at batch 16, ms and against no watermark", "Scheme", *labels)
    marks = every_scheme()
    marks["transformers' SynthID"] = hf.SynthIDTextWatermarkingConfig(5, list(range(30)))
    columns = [
        median_seconds({name: sampling_step(16, m, **WORK[label]) for name, m in marks.items()}, 5)
        for label in labels
    ]
    for name in marks:
        row(name, *(f"{t[name] * 1000:.1f} ({t['no watermark'] / t[name]:.2f}×)" for t in columns))


def repeats() -> None:
    columns = ("`generate`'s copy of the ids", "the repeat check", "with `skip_between`")
    heading("What grows with the answer, ms a step at batch 32", "Tokens so far", *columns)
    marks = every_scheme()
    markers = [marks[name].processor(0).processor for name in ("TextSeal", "`skip_between`")]
    for length in (200, 4000, 32_000):
        ids, scores = torch.randint(VOCABULARY, (32, length)), torch.zeros(32, 1)
        arms = [partial(torch.cat, [ids, ids[:, :1]], 1)]
        arms += [partial(marker.is_marked, ids, scores) for marker in markers]
        seconds = median_seconds(dict(enumerate(arms)), 101)
        row(f"{length:,}", *(f"{own * 1000:.2f}" for own in seconds.values()))


def generate() -> None:
    model, tokenizer = load(SMALL)
    pipe = hf.pipeline("text-generation", model=model, tokenizer=tokenizer)
    heading(f"{SMALL}, ms for each of 32 new tokens, prefill included", "Work", *COLUMNS)
    for interface, batch in product(("generate", "pipeline"), (32, 1)):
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
        compare(f"`{interface}`, batch {batch}", median_seconds(arms, 5), 1000 / 32)


def command() -> None:
    """Whole processes. The peer is the script that a user would write without hfwm."""
    script = f"""if True:
        import sys, transformers
        pipe = transformers.pipeline("text-generation", "{SMALL}", dtype="float32")
        chats = [[dict(role="user", content=line.strip())] for line in open(sys.argv[1])]
        print(pipe(chats, batch_size=16, max_new_tokens=32, do_sample=True, **{SAMPLING}))
    """
    heading("32 new tokens, s", "Prompts", "a pipeline, no watermark", "`hfwm generate`", "Ratio")
    with TemporaryDirectory() as folder:
        mark, prompts = Path(folder, "watermark.json"), Path(folder, "prompts.txt")
        hfwm.TextSeal(KEY).save(mark)
        ours = ["-m", "hfwm", "generate", "-w", mark, "--model", SMALL, "--max-new-tokens", "32"]
        run = partial(subprocess.run, check=True, capture_output=True)
        for count in (1, 64):
            prompts.write_text("".join(f"Explain {TOPICS[n % 8]}.\n" for n in range(count)))
            lines = [[sys.executable, *own, prompts] for own in (["-c", script], ours)]
            peer, own = median_seconds({i: partial(run, lines[i]) for i in (0, 1)}, 3).values()
            row(count, f"{peer:.1f}", f"{own:.1f}", f"{peer / own:.2f}×")


if __name__ == "__main__":
    describe_machine()
    for part in (step, schemes, repeats, generate, command):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
