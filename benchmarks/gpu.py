"""Marking on a GPU. It needs no downloads: the model has random weights.

pip install --no-deps --target VLLM vllm     # optional, for the comparison only
python benchmarks/gpu.py [step] [schemes] [race] [generate] [VLLM]
"""

import importlib
import sys
import types
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import MagicMock

import torch
import transformers as hf
from common import KEY, SAMPLING, describe_machine, heading, median_seconds, row
from generation_speed import VOCABULARY, WORK, every_scheme, sampling_step

import hfwm

BATCHES = (1, 32, 256)
AT_EACH = [f"batch {batch}" for batch in BATCHES]
ARMS = {
    "no watermark": None,
    "transformers' green list": hf.WatermarkingConfig(),
    "TextSeal": hfwm.TextSeal(KEY),
    "Kirchenbauer": hfwm.Kirchenbauer(KEY),
}
COLUMNS = [*ARMS, "against no watermark", "against the green list"]


def milliseconds(arms: dict, rounds: int = 5, calls: int = 7) -> dict:
    """Each call is waited for, as in `generate`. An arm's calls run in a row, and so warm."""

    def wait_for(run):
        run()
        torch.cuda.synchronize()

    each = {(name, n): partial(wait_for, run) for name, run in arms.items() for n in range(calls)}
    seconds = median_seconds(each, rounds)
    return {name: 1000 * median(seconds[name, n] for n in range(calls)) for name in arms}


def compare(label: str, times: dict) -> None:
    plain, green, *ours = times.values()
    ratios = (" / ".join(f"{peer / own:.2f}×" for own in ours) for peer in (plain, green))
    row(label, *(f"{own:.2f}" for own in times.values()), *ratios)


def step() -> None:
    heading("A whole sampling step, ms", "Work", *COLUMNS)
    for label, work in WORK.items():
        for batch in BATCHES:
            arms = {arm: sampling_step(batch, mark, "cuda", **work) for arm, mark in ARMS.items()}
            compare(f"{label}, batch {batch}", milliseconds(arms))


def schemes() -> None:
    for label in ("top-k and top-p", "top-p alone"):
        heading(f"Every scheme's step under {label}, ms and against no watermark", "", *AT_EACH)
        marks, columns = every_scheme(), []
        for batch in BATCHES:
            make = partial(sampling_step, batch, device="cuda", **WORK[label])
            columns.append(milliseconds({name: make(mark) for name, mark in marks.items()}))
        for name in marks:
            row(name, *(f"{t[name]:.2f} ({t['no watermark'] / t[name]:.2f}×)" for t in columns))


def vllm_race(folder: Path):
    """vLLM's fused kernel, without the server around it."""
    import triton

    for name in ("", ".v1.watermarking", ".v1.watermarking.prfs", ".v1.worker.gpu.sample"):
        sys.modules[f"vllm{name}"] = types.ModuleType(f"vllm{name}")
        sys.modules[f"vllm{name}"].__path__ = [str(folder.joinpath("vllm", *name.split(".")))]
    sys.modules["vllm.triton_utils"] = MagicMock(triton=triton, tl=triton.language)
    sys.modules["vllm.triton_utils"].tldevice = triton.language.extra.libdevice
    sys.modules["vllm.v1.worker.gpu.spec_decode.draft_logits"] = MagicMock()
    return importlib.import_module("vllm.v1.worker.gpu.sample.watermark").philox_gumbel_sample


def race() -> None:
    heading("The race alone, over the whole vocabulary, ms", "", *AT_EACH)
    folders = [Path(word) for word in sys.argv[1:] if Path(word, "vllm").is_dir()]
    theirs, columns = folders and vllm_race(folders[0]), []
    for batch in BATCHES:
        logits = 3 * torch.randn(batch, VOCABULARY, device="cuda")
        contexts = torch.randint(VOCABULARY, (batch, 4), device="cuda")
        tokens = torch.arange(VOCABULARY, device="cuda").expand_as(logits)
        arms = {"hfwm": partial(hfwm.Gumbel(KEY).reweight, contexts, tokens, logits)}
        if theirs:
            arms["vLLM"] = partial(theirs, logits, contexts, KEY)
            assert arms["hfwm"]().argmax(1).equal(arms["vLLM"]())
        columns.append(milliseconds(arms, 41))
    for name in arms:
        row(name, *(f"{times[name]:.3f}" for times in columns))


def generate() -> None:
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    config = hf.Qwen3Config(vocab_size=VOCABULARY, tie_word_embeddings=True, **shape, **heads)
    with torch.device("cuda"):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    heading("Qwen3-0.6B's shape in bfloat16, ms for each of 32 new tokens", "Work", *COLUMNS)
    for batch in BATCHES:
        ids = torch.randint(VOCABULARY, (batch, 16), device="cuda")
        settings = {"attention_mask": torch.ones_like(ids), "do_sample": True, **SAMPLING}
        run = partial(model.generate, ids, max_new_tokens=32, **settings)
        arms = {arm: partial(run, watermarking_config=mark) for arm, mark in ARMS.items()}
        times = milliseconds(arms, rounds=5, calls=1)
        compare(f"`generate`, batch {batch}", {arm: own / 32 for arm, own in times.items()})


if __name__ == "__main__":
    describe_machine()
    print(torch.cuda.get_device_name())
    parts = (step, schemes, race, generate)
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
