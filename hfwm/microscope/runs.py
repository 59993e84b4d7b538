"""One answer, traced and checked, and the way back from its export."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from hfwm.detection.detector import Detector
from hfwm.errors import require
from hfwm.evaluation.writing import checked_prompts
from hfwm.keys import Key, KeyLike
from hfwm.models import open_model, seeded
from hfwm.results.trace import FORMAT, FORMAT_VERSION
from hfwm.schemes import SCHEMES, KSemStamp
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.answers import Prompt, answer_ids
from hfwm.strategies.sentence_sampler import SentenceSampler
from hfwm.strategies.tracing import Tracer
from hfwm.vocabulary import open_tokenizer

MAX_FILE_BYTES = 2**28


def trace(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    wm: Any,
    *,
    seed: int = 0,
    max_new_tokens: int = 128,
    on_step: Callable[..., object] | None = None,
    **settings: Any,
) -> Any:
    """Answer a prompt as `generate` does after `torch.manual_seed(seed)`, and record each step.

    It gives a `TokenTrace`, or a `SentenceTrace` for `KSemStamp`. With `wm=None` the answer is
    unmarked. `settings` go to `generate`, and sampling is on unless they turn it off. `on_step` is
    called for each token or candidate sentence, and may raise to stop the run.
    """
    if not isinstance(wm, Watermark | None):
        raise TypeError("trace takes one watermark, or None. Open files by hfwm.load.")
    for name in ("watermarking_config", "custom_generate"):
        require(name not in settings, f"{name} cannot be set here: trace sets it from wm.")
    checked_prompts([prompt])
    model, tokenizer = open_model(model), open_tokenizer(tokenizer)
    detector = None if wm is None else Detector(wm, tokenizer)
    strategy: Any = Tracer(tokenizer, on_step)
    if isinstance(wm, KSemStamp):
        strategy = SentenceSampler(wm, tokenizer, on_candidate=on_step)
    settings["max_new_tokens"] = max_new_tokens
    # Looking at a run must not change what the program draws afterwards.
    with seeded(model, seed):
        mark = None if isinstance(wm, KSemStamp) else wm
        answer_ids(model, tokenizer, [prompt], mark, custom_generate=strategy, **settings)
    found = strategy.traces[0]
    detection = detector and detector.detect(found.text)
    provenance = found.provenance | (detection.provenance if detection else {"scheme": None})
    run = {"prompt": prompt, "seed": seed, "settings": provenance["settings"] | settings}
    provenance |= json.loads(json.dumps(run, default=lambda value: f"<{type(value).__name__}>"))
    provenance["runtime"] = f"torch {torch.__version__}, {model.device.type}, {model.dtype}"
    return replace(found, provenance=provenance, detection=detection)


def retrace(
    run: str | os.PathLike[str] | Mapping[str, Any],
    key: KeyLike | Watermark | None = None,
    model: Any = None,
    tokenizer: Any = None,
) -> Any:
    """Write a saved trace's answer again, from its JSON and its key or watermark.

    The model is the one that the run names, unless it is given. It raises if the text differs.
    """
    record = run if isinstance(run, Mapping) else _read(run)
    require(record.get("format") == FORMAT, "This is not a saved trace.")
    require(record.get("version") == FORMAT_VERSION, "This trace has a newer format. Upgrade hfwm.")
    of_mark = ("parameters", "key_fingerprint") if record.get("scheme") else ()
    for name in ("prompt", "seed", "settings", "model", "scheme", "text", *of_mark):
        require(name in record, f'This trace has no "{name}". Those from hfwm.trace have.')
    # Other arguments of `generate` can run code, and a file must not.
    settings = record["settings"]
    unknown = set(settings) - (set(vars(GenerationConfig())) - {"watermarking_config"})
    require(not unknown, f"This run used {', '.join(sorted(unknown))}, which a file cannot hold.")
    wm = record["scheme"] and _watermark(record, key)
    model = record["model"] if model is None else model
    tokenizer = tokenizer or getattr(model, "name_or_path", model)
    again = trace(model, tokenizer, record["prompt"], wm, seed=record["seed"], **settings)
    require(
        again.text == record["text"],
        "The answer came out differently. A run repeats with the same model, precision, kind of "
        "device and library versions, which the trace lists.",
    )
    return again


def _read(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    with Path(path).expanduser().open("rb") as file:
        content = file.read(MAX_FILE_BYTES)
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        record = None
    # Raised out here because a JSON error holds the text, which may be a key file's.
    require(isinstance(record, dict), f"{path} is not a saved trace, or is damaged: bad JSON.")
    return record


def _watermark(record: Mapping[str, Any], key: KeyLike | Watermark | None) -> Watermark:
    wanted, parameters = record["key_fingerprint"], record["parameters"]
    if key is None:
        raise ValueError(f"This run needs its key, {wanted}.")
    secret = key.secret if isinstance(key, Watermark) else Key.parse(key)
    require(secret.fingerprint == wanted, f"This run has key {wanted}, not {secret.fingerprint}.")
    known: list[Any] = [*SCHEMES, KSemStamp, *([type(key)] if isinstance(key, Watermark) else [])]
    scheme = {own.name: own for own in known}.get(record["scheme"])
    if scheme is None:
        raise ValueError(f"The scheme {record['scheme']!r} is unknown. Pass its watermark as key.")
    # A trace only names its centroids. They are the given watermark's, or the default ones.
    unsaved = ("centroids", "encoder") if scheme is KSemStamp else ()
    wm = scheme(secret, **parameters | {name: getattr(key, name, None) for name in unsaved})
    require(wm.parameters == parameters, "This run has other centroids. Pass its KSemStamp.")
    return wm
