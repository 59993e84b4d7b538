"""How fast detection is, beside the tokenizer, the model, and other detectors.

pip install --no-deps --target VLLM vllm     # optional, for the comparison only
python benchmarks/detection_speed.py DATA [VLLM]
"""

import importlib
import sys
import tracemalloc
import types
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import torch
import transformers as hf
from common import KEY, SMALL, describe_machine, heading, load, median_seconds, read_rows, row

import hfwm
from hfwm.keys import Key


def vllm_detectors(folder: Path):
    """vLLM's detector module, without the server around it."""
    for name in ("vllm", "vllm.v1", "vllm.v1.watermarking"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder.joinpath(*name.split(".")))]
    sys.modules["vllm.v1.worker.gpu.sample.gumbel"] = MagicMock()
    sys.modules["vllm.config.watermarking"] = MagicMock(
        derive_watermark_key=lambda key, label: Key(key).derive(label.decode()).reveal()
    )
    return importlib.import_module("vllm.v1.watermarking.gumbel")


def compare(label: str, peer: str, tokens: int, ours, theirs, rounds=5, their_tokens=None) -> None:
    seconds = median_seconds({"ours": ours, "theirs": theirs}, rounds)
    own, other = tokens / seconds["ours"], (their_tokens or tokens) / seconds["theirs"]
    row(label, f"{own:,.0f}", peer, f"{other:,.0f}", f"{own / other:,.2f}×")


def from_ids(documents: list[list[int]], config, vllm: Path | None) -> None:
    tokens = sum(map(len, documents))
    rows = torch.tensor([ids[:200] for ids in documents if len(ids) >= 200])
    theirs = hf.WatermarkDetector(config, "cpu", hf.WatermarkingConfig())
    for scheme in (hfwm.Kirchenbauer, hfwm.TextSeal):
        ours = partial(hfwm.Detector(scheme(KEY)).detect_batch, rows)
        label, peer = f"{len(rows):,} rows of 200 ids, `{scheme.__name__}`", "`WatermarkDetector`"
        compare(label, peer, rows.numel(), ours, partial(theirs, rows[:8]), their_tokens=1600)
    ours = partial(hfwm.Detector(hfwm.Kirchenbauer(KEY)).detect, rows[0])
    compare("one row of 200 ids, `Kirchenbauer`", peer, 200, ours, partial(theirs, rows[:1]), 21)
    if vllm:
        module = vllm_detectors(vllm)
        for scheme, kind in [
            (hfwm.Gumbel, module.GumbelWatermarkDetector),
            (hfwm.TextSeal, module.DualKeyGumbelWatermarkDetector),
        ]:
            ours, theirs = hfwm.Detector(scheme(KEY)), kind(KEY)
            label = f"{len(documents):,} id lists, `{scheme.__name__}`"
            each = partial(lambda detector: [detector.detect(ids) for ids in documents], theirs)
            compare(label, "vLLM", tokens, partial(ours.detect_batch, documents), each, 2)
        joined = [token for ids in documents for token in ids][:1_000_000]
        runs = (partial(detector.detect, joined) for detector in (ours, theirs))
        compare("one list of a million ids, `TextSeal`", "vLLM", len(joined), *runs, 2)


def from_text(texts: list[str], tokenizer, wm, test: str) -> None:
    detector = hfwm.Detector(wm, tokenizer, test=test)
    tokenize = partial(tokenizer, add_special_tokens=False, return_attention_mask=False)
    ids_only = partial(tokenizer.backend_tokenizer.encode_batch_fast, add_special_tokens=False)
    for label, batch, peer, theirs, rounds in [
        (f"{len(texts):,} texts", texts, "`tokenizer(texts)`", tokenize, 2),
        ("the same", texts, "its backend, ids only", lambda b: [e.ids for e in ids_only(b)], 2),
        ("one text", texts[:1], "`tokenizer(text)`", tokenize, 51),
    ]:
        tokens = sum(map(len, tokenize(batch)["input_ids"]))
        runs = partial(detector.detect_batch, batch), partial(theirs, batch)
        compare(f"{label}, `{wm.title}`, {test}", peer, tokens, *runs, rounds)


def locating(documents: list[list[int]], tokenizer, wm) -> None:
    heading(
        f"`locate`, `{wm.title}`", "Tokens", "Method", "s", "Tokenizer's times", "Peak MB, arrays"
    )
    detector, joined = hfwm.Detector(wm, tokenizer), [token for ids in documents for token in ids]
    for n in (100_000, 1_000_000):
        text = tokenizer.decode(joined[:n])
        arms = {m: partial(detector.locate, text, m) for m in ("posterior", "cover")}
        seconds = median_seconds(arms | {"tokenizer": partial(tokenizer, text)}, 2)
        for method, run in arms.items():
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ratio = seconds[method] / seconds["tokenizer"]
            row(f"{n:,}", method, f"{seconds[method]:.2f}", f"{ratio:.2f}×", f"{peak:.0f}")


def reading(documents: list[list[int]], model, tokenizer, wm) -> None:
    heading("Reading with a model", "Work", "s", "Bare forward passes, s", "Ratio")
    detector = hfwm.Detector(wm, tokenizer, model=model)
    joined = torch.tensor([token for ids in documents[:50] for token in ids])
    for label, rows, bare in [
        ("8 texts of 400 tokens", joined[:3200].view(8, -1), joined[:3200].view(4, 2, -1)),
        ("one of 100", joined[None, :100], joined[None, None, :100]),
        ("one of 4,096", joined[None, :4096], joined[:4096].view(4, 1, -1)),
    ]:
        forward = torch.inference_mode()(lambda b: [model(i, use_cache=False) and 0 for i in b])
        arms = {"ours": partial(detector.detect_batch, rows), "bare": partial(forward, bare)}
        ours, theirs = median_seconds(arms, 2).values()
        row(label, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}×")


def main(data: Path, vllm: Path | None = None) -> None:
    describe_machine()
    (model, tokenizer), wm = load(SMALL), hfwm.TextSeal(KEY)
    texts = [document["text"] for document in read_rows(data, "human")]
    documents = tokenizer(texts, add_special_tokens=False)["input_ids"]
    heading("Detection, tokens a second", "Work", "hfwm", "Peer", "Peer's", "Ratio")
    from_ids(documents[::3], model.config, vllm)
    for scheme, test in [(wm, "plain"), (wm, "fitted"), (hfwm.SuffixCascade(KEY), "fitted")]:
        from_text(texts, tokenizer, scheme, test)
    locating(documents, tokenizer, wm)
    locating(documents, tokenizer, hfwm.SuffixCascade(KEY))
    reading(documents, model, tokenizer, wm)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
