"""`hfwm.evaluate`: which scheme and settings, for this model?"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tqdm.auto import tqdm

from hfwm.detection.inputs import checked_texts
from hfwm.errors import require
from hfwm.evaluation import edits as standard
from hfwm.evaluation.edits import Edit
from hfwm.evaluation.measures import Measures, detector_for
from hfwm.evaluation.report import Report
from hfwm.evaluation.writing import checked_settings, write
from hfwm.loading import open_model, open_tokenizer
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.prompts import Prompt, checked_prompts
from hfwm.version import __version__

LENGTHS = (25, 50, 100, 200, 400, 800)
# What `generate` uses where neither the call nor the model says.
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}
TRIAL = ["This sentence is a trial of every edit."]


def evaluate(
    model: Any,
    tokenizer: Any,
    watermarks: Watermark | Sequence[Watermark],
    prompts: Iterable[Prompt],
    *,
    human_texts: Iterable[str] = (),
    samples: int = 2,
    max_new_tokens: int = 200,
    lengths: Iterable[int] | None = None,
    fpr: float = 1e-3,
    reader: Any = None,
    judge: Any = None,
    rewriter: Any = None,
    edits: Mapping[str, Edit] | None = None,
    batch_size: int = 16,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Report:
    """Answer the prompts under each watermark and under none, and compare.

    Args:
        human_texts: For false positives under each watermark's key, and to dilute answers with.
        samples: Answers to each prompt. Diversity needs two.
        lengths: The numbers of tokens at which to detect.
        reader: The `Detector`'s model. Without it, the plain test is used.
        judge: Measures perplexity in place of the writer: a name, or a (model, tokenizer) pair.
        rewriter: Rewords the answers: a chat or text-to-text model, given in the same way.
        edits: More edits by name, each a function from a list of texts to a list of texts.
        settings: For `generate`, such as `temperature`. Every arm gets the same.
    """
    marks: Any = list(watermarks) if isinstance(watermarks, list | tuple) else [watermarks]
    if not marks or not all(isinstance(wm, Watermark) for wm in marks):
        raise TypeError("evaluate takes a watermark or a list of them. Open files by hfwm.load.")
    prompts, human_texts = checked_prompts(prompts), checked_texts(human_texts, "human_texts")
    human_texts = [text for text in human_texts if text.strip()]
    settings = checked_settings(settings | {"max_new_tokens": max_new_tokens})
    if lengths is None:
        lengths = [*(n for n in LENGTHS if n < max_new_tokens), max_new_tokens]
    lengths = sorted(set(map(int, lengths)))
    require(all(0 < n <= max_new_tokens for n in lengths), "lengths must be 1 to max_new_tokens.")
    require(samples >= 1 and batch_size >= 1, "samples and batch_size must be at least 1.")

    tokenizer, model, reader = open_tokenizer(tokenizer), open_model(model), open_model(reader)
    detectors = [detector_for(wm, tokenizer, reader, fpr) for wm in marks]
    judge = _with_tokenizer(judge) if judge is not None else (model, tokenizer)
    rewriter = rewriter if rewriter is None else _with_tokenizer(rewriter)
    measures = Measures(tokenizer, prompts, samples, judge, lengths, human_texts)

    def every_edit(unmarked: list[str]) -> dict[str, Edit]:
        return standard.usual(unmarked, human_texts, rewriter, batch_size, seed) | dict(edits or {})

    # A brief trial finds mistakes before the long wait, and compiles what would else be timed.
    standard.apply(every_edit(TRIAL), TRIAL)
    for wm in (None, *marks):
        steps = min(max_new_tokens, getattr(wm, "context_width", 0) + 2)
        brief = settings | {"max_new_tokens": steps, "min_new_tokens": 0}
        write(model, tokenizer, prompts[:1], wm, brief)

    repeated = [prompt for prompt in prompts for _ in range(samples)]
    draw = partial(
        write, model, tokenizer, repeated, settings=settings, batch_size=batch_size, seed=seed
    )
    total = len(repeated) * (1 + len(marks))
    with tqdm(
        desc="unmarked", total=total, unit="answer", leave=False, disable=not progress
    ) as bar:
        unmarked = draw(None, advance=bar.update)
        arms = [measures.cost("unmarked", unmarked)]
        # A model may answer with nothing at all, so the trial's words are there too.
        in_force = every_edit(unmarked.texts + TRIAL)
        intact: dict[str, list[float]] = {name: [] for name in in_force}
        for name, wm, detector in zip(_names(marks), marks, detectors, strict=True):
            bar.set_description(name)
            answers = draw(wm, advance=bar.update)
            bar.set_description(f"{name}, measuring")
            edited = standard.apply(in_force, answers.texts)
            for label, texts in edited.items():
                intact[label] += map(standard.left_intact, answers.texts, texts)
            arm = measures.cost(name, answers)
            arms.append(measures.with_detection(arm, detector, answers, unmarked, edited))

    record = {
        "model": _name(model),
        "judge": _name(judge[0]),
        "reader": None if reader is None else _name(reader),
        "rewriter": None if rewriter is None else _name(rewriter[0]),
        "sampling": _sampling(model, settings),
        "prompts": len(prompts),
        "samples": samples,
        "human_texts": len(human_texts),
        "fpr": float(fpr),
        "batch_size": batch_size,
        "seed": seed,
        "device": str(model.device),
        "hfwm": __version__,
    }
    return Report(record, {label: sum(own) / len(own) for label, own in intact.items()}, arms)


def _with_tokenizer(given: Any) -> tuple[Any, Any]:
    if isinstance(given, tuple):
        return open_model(given[0]), open_tokenizer(given[1])
    name = given if isinstance(given, str | os.PathLike) else getattr(given, "name_or_path", "")
    require(name, "Give a judge or a rewriter by name, or as a (model, tokenizer) pair.")
    return open_model(given), open_tokenizer(name)


def _names(marks: list[Watermark]) -> list[str]:
    """Each scheme's name, with the parameters that tell it from others of its kind."""
    names, seen = [], Counter[str]()
    for wm in marks:
        others = [other.parameters for other in marks if type(other) is type(wm)]
        own = [f"{k}={v}" for k, v in wm.parameters.items() if any(o[k] != v for o in others)]
        name = type(wm).__name__ + (f"({', '.join(own)})" if own else "")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def _name(model: Any) -> str:
    return model.name_or_path or type(model).__name__


def _sampling(model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings in force, as far as they are plain values."""
    found: dict[str, Any] = dict(SAMPLING)
    for config in (model.generation_config, settings.get("generation_config")):
        found |= {n: value for n in SAMPLING if (value := getattr(config, n, None)) is not None}
    return {
        name: value if isinstance(value, int | float | str | None) else type(value).__name__
        for name, value in (found | settings).items()
        if name not in ("use_cache", "num_return_sequences")
    }
