"""`hfwm.trace`, and `hfwm.retrace`, which is the way back from a saved run."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from transformers import GenerationConfig

from hfwm.detection.detector import Detector
from hfwm.errors import require
from hfwm.keys import Key, KeyLike
from hfwm.loading import ModelLike, TokenizerLike, open_model, open_tokenizer
from hfwm.results.sentence_trace import SentenceTrace
from hfwm.results.token_trace import TokenTrace
from hfwm.results.trace import FORMAT, FORMAT_VERSION
from hfwm.running import seeded
from hfwm.schemes.files import load
from hfwm.schemes.registry import find_scheme
from hfwm.schemes.sentence_scheme import SentenceScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import Json, PathLike, parse_json, read_file
from hfwm.strategies.answers import answer_ids
from hfwm.strategies.prompts import Prompt, checked_prompts
from hfwm.strategies.sentence_sampler import SentenceSampler
from hfwm.tracing.tracer import Tracer

MAX_FILE_BYTES = 2**28


def trace(
    model: ModelLike,
    tokenizer: TokenizerLike,
    prompt: Prompt,
    wm: Watermark | None,
    *,
    seed: int = 0,
    max_new_tokens: int = 128,
    on_step: Callable[..., object] | None = None,
    **settings: object,
) -> TokenTrace | SentenceTrace:
    """Generate one answer, and record what the watermark did at each step.

    The answer is the one that `generate` gives after `torch.manual_seed(seed)`. The program's own
    random numbers are left as they were.

    Args:
        model: The generating model, or its name.
        tokenizer: Its tokenizer, or that one's name.
        prompt: A string or a chat. The chat template is applied if there is one.
        wm: The watermark, or None for an unmarked answer.
        seed: Fixes the sampling.
        max_new_tokens: The longest that the answer may be.
        on_step: Called for each token or candidate sentence. It may raise to stop the run.
        **settings: For `generate`, such as `temperature`. Sampling is on unless they turn it off.

    Returns:
        A trace, which displays itself in a notebook. It has `text`, `steps` and `detection`.

    Raises:
        ValueError: For beams, drafts or several answers, which a trace cannot follow.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> trace = hfwm.trace(model, tokenizer, "Once upon a time", wm, max_new_tokens=20)
        >>> len(trace.steps), trace.steps[0].marked
        (20, False)
    """
    if not isinstance(wm, Watermark | None):
        raise TypeError("trace takes one watermark, or None. Open files by hfwm.load.")
    for name in ("watermarking_config", "custom_generate"):
        require(name not in settings, f"{name} cannot be set here: trace sets it from wm.")
    checked_prompts([prompt])
    model, tokenizer = open_model(model), open_tokenizer(tokenizer)
    detector = None if wm is None else Detector(wm, tokenizer)

    strategy: Tracer | SentenceSampler = Tracer(tokenizer, on_step)
    if isinstance(wm, SentenceScheme):
        strategy = SentenceSampler(wm, tokenizer, on_candidate=on_step)
    with seeded(model, seed):
        arguments = settings | {"custom_generate": strategy}
        answer_ids(model, tokenizer, [prompt], wm, max_new_tokens=max_new_tokens, **arguments)

    found = strategy.traces[0]
    detection = detector.detect(found.text) if detector else None
    provenance = found.provenance | (
        {"scheme": None} if detection is None else detection.provenance
    )
    in_force = found.provenance["settings"] | settings
    run = {"prompt": prompt, "seed": seed, "settings": in_force}
    provenance |= json.loads(json.dumps(run, default=lambda value: f"<{type(value).__name__}>"))
    provenance["runtime"] = f"torch {torch.__version__}, {model.device.type}, {model.dtype}"
    return replace(found, provenance=provenance, detection=detection)


def retrace(
    run: PathLike | Mapping[str, Json],
    key: KeyLike | Watermark | PathLike | None = None,
    model: ModelLike | None = None,
    tokenizer: TokenizerLike | None = None,
) -> TokenTrace | SentenceTrace:
    """Generate a saved trace's answer again, to see the parts that its file leaves out.

    Args:
        run: The JSON file from `trace.save`, or the dict from `trace.export()`.
        key: Its key, its watermark, or the path of its watermark file. An unmarked run needs none.
        model: By default, the one that the run names. No code from it is run.
        tokenizer: By default, the model's.

    Returns:
        The trace, as `hfwm.trace` gave it.

    Raises:
        ValueError: If the key is another, or the text comes out differently, as it may on another
            kind of device, in another precision or with other library versions.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> trace = hfwm.trace(model, tokenizer, "Once upon a time", wm, max_new_tokens=20)
        >>> trace.save("run.json")
        >>> hfwm.retrace("run.json", wm, model, tokenizer).text == trace.text
        True
    """
    if not isinstance(run, Mapping):
        run = parse_json(read_file(run, "a saved trace", MAX_FILE_BYTES), "a saved trace")
    require(run.get("format") == FORMAT, "This is not a saved trace.")
    require(run.get("version") == FORMAT_VERSION, "This trace has a newer format. Upgrade hfwm.")
    of_mark = ("parameters", "key_fingerprint") if run.get("scheme") else ()
    for name in ("prompt", "seed", "settings", "model", "scheme", "text", *of_mark):
        require(name in run, f'This trace has no "{name}". Those from hfwm.trace have.')
    settings, prompt, seed = _part(run, "settings", dict), run["prompt"], _part(run, "seed", int)
    # Other arguments of `generate` can run code, and a file must not.
    unknown = set(settings) - (set(vars(GenerationConfig())) - {"watermarking_config"})
    require(not unknown, f"This run used {', '.join(sorted(unknown))}, which a file cannot hold.")

    wm = _watermark(run, key) if run["scheme"] else None
    model = _part(run, "model", str) if model is None else model
    tokenizer = tokenizer or getattr(model, "name_or_path", model)
    again = trace(model, tokenizer, prompt, wm, seed=seed, **settings)  # type: ignore[arg-type]
    require(
        again.text == run["text"],
        "The answer came out differently. A run repeats with the same model, precision, kind of "
        "device and library versions, which the trace lists.",
    )
    return again


def _watermark(run: Mapping[str, Json], key: KeyLike | Watermark | PathLike | None) -> Watermark:
    wanted, parameters = run["key_fingerprint"], _part(run, "parameters", dict)
    if key is None:
        raise ValueError(f"This run needs its key, {wanted}.")
    names_file = isinstance(key, str) and (os.path.isfile(key) or key.lower().endswith(".json"))  # noqa: PTH113
    if isinstance(key, os.PathLike) or (names_file and isinstance(key, str)):
        key = load(key)
    secret = key.secret if isinstance(key, Watermark) else Key.parse(key)
    require(secret.fingerprint == wanted, f"This run has key {wanted}, not {secret.fingerprint}.")
    if isinstance(key, Watermark) and (key.name, key.parameters) == (run["scheme"], parameters):
        return key

    scheme = find_scheme(_part(run, "scheme", str))
    if scheme is None:
        raise ValueError(f"The scheme {run['scheme']!r} is unknown. Import its module first.")
    # A trace holds large parameters, such as centroids, only as a description in angle brackets.
    # They come from the given watermark, or are the default ones.
    described = {name for name, value in parameters.items() if str(value).startswith("<")}
    arguments = {name: value for name, value in parameters.items() if name not in described}
    if isinstance(key, scheme):
        arguments |= key.unsaved_arguments() | {name: getattr(key, name) for name in described}
    wm = scheme(secret, **arguments)
    require(
        all(wm.parameters[name] == parameters[name] for name in described),
        f"This run has other {' and '.join(sorted(described))}. Pass its watermark as the key.",
    )
    return wm


def _part[T](run: Mapping[str, Json], name: str, kind: type[T]) -> T:
    value = run[name]
    if not isinstance(value, kind):
        raise ValueError(f'This trace is damaged: its "{name}" is no {kind.__name__}.')
    return value
