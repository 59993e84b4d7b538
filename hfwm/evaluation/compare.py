"""`hfwm.evaluate`: which scheme and settings, for this model?"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from tqdm.auto import tqdm

from hfwm.detection.detector import checked_watermarks
from hfwm.detection.inputs import checked_texts
from hfwm.errors import require
from hfwm.evaluation.edits import Edit, apply_edits, left_intact, standard_edits
from hfwm.evaluation.figures import Conditions
from hfwm.evaluation.measures import Measures, detector_for
from hfwm.evaluation.report import Report
from hfwm.evaluation.rewrites import Rewrites, RewritesLike
from hfwm.evaluation.writing import checked_settings, random_payloads, write
from hfwm.loading import Model, ModelLike, Tokenizer, TokenizerLike, open_model, open_tokenizer
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import Json
from hfwm.strategies.prompts import Prompt, checked_prompts
from hfwm.version import __version__

LENGTHS = (25, 50, 100, 200, 400, 800)
# What `generate` uses where neither the call nor the model says.
DEFAULT_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}
TRIAL_TEXTS = ["This sentence is a trial of every edit."]


def evaluate(
    model: ModelLike,
    tokenizer: TokenizerLike,
    watermarks: Watermark | Sequence[Watermark],
    prompts: Iterable[Prompt],
    *,
    human_texts: Iterable[str] = (),
    samples: int = 2,
    max_new_tokens: int = 200,
    lengths: Iterable[int] | None = None,
    fpr: float = 1e-3,
    reader: ModelLike | None = None,
    judge: ModelLike | tuple[ModelLike, TokenizerLike] | None = None,
    rewriter: ModelLike | tuple[ModelLike, TokenizerLike] | None = None,
    edits: Mapping[str, Edit] | None = None,
    rewrites: RewritesLike | None = None,
    batch_size: int = 16,
    seed: int = 0,
    progress: bool = True,
    **settings: object,
) -> Report:
    """Compare watermarks on your model and prompts: what each finds, and what it costs.

    It answers the prompts under each watermark and under none, all with the same sampling. The
    model and the program's random numbers are left as they were.

    Args:
        model: The generating model, or its name.
        tokenizer: Its tokenizer, or that one's name.
        watermarks: One watermark, or a list of them. Under one with `payload_bits`, each answer
            gets a random payload.
        prompts: Strings or chats. Use 50 or more.
        human_texts: For false positives under each watermark's key, and to dilute answers with.
        samples: How many answers each prompt gets. Diversity needs two.
        max_new_tokens: The longest that an answer may be.
        lengths: The numbers of tokens at which to detect. By default 25, 50, 100 and so on.
        fpr: The false-positive rate at which answers are flagged.
        reader: The `Detector`'s model, for the token schemes.
        judge: Measures perplexity in place of the generating model: a name, or a pair of a model
            and its tokenizer.
        rewriter: A chat or text-to-text model that rewords the answers, given in the same way.
        edits: More edits by name, each a function from a list of texts to a list of texts.
        rewrites: The answers of an earlier report with the same arguments, rewritten elsewhere: the
            file from its `save("answers.jsonl")`, or its `answer_rows()`, with one more column for
            each kind of rewrite. Those are scored as edits are.
        batch_size: How many answers are generated at once.
        seed: Fixes the sampling, the payloads and the edits.
        progress: Show a progress bar.
        **settings: For `generate`, such as `temperature`.

    Returns:
        A `Report`, which prints as tables and displays with plots in a notebook.

    Raises:
        TypeError: If `watermarks` holds anything else.
        ValueError: If a prompt is empty, a setting or an edit cannot be used, or a rewrite
            matches no answer.

    Example:
        >>> key = hfwm.new_key()
        >>> watermarks = [hfwm.TextSeal(key), hfwm.Kirchenbauer(key)]
        >>> report = hfwm.evaluate(model, tokenizer, watermarks, ["Once upon a time"], samples=1)
        >>> report["TextSeal"].detected.value
        1.0
    """
    watermarks = [_without_payload(wm) for wm in checked_watermarks(watermarks, "evaluate")]
    prompts = checked_prompts(prompts)
    human_texts = [text for text in checked_texts(human_texts, "human_texts") if text.strip()]
    settings = checked_settings(settings | {"max_new_tokens": max_new_tokens})
    lengths = _checked_lengths(lengths, max_new_tokens)
    require(samples >= 1 and batch_size >= 1, "samples and batch_size must be at least 1.")
    names, repeated = _arm_names(watermarks), [prompt for prompt in prompts for _ in range(samples)]
    fingerprints = {name: wm.fingerprint for name, wm in zip(names, watermarks, strict=True)}
    rewritten = Rewrites(rewrites, fingerprints, len(repeated))

    tokenizer, model = open_tokenizer(tokenizer), open_model(model)
    reader = None if reader is None else open_model(reader)
    detectors = [detector_for(wm, tokenizer, reader, fpr) for wm in watermarks]
    judge_pair = (model, tokenizer) if judge is None else _with_tokenizer(judge)
    rewriter_pair = None if rewriter is None else _with_tokenizer(rewriter)
    measures = Measures(tokenizer, prompts, samples, judge_pair, lengths, human_texts)

    def all_edits(unmarked: list[str]) -> dict[str, Edit]:
        standard = standard_edits(unmarked, human_texts, rewriter_pair, batch_size, seed)
        return standard | dict(edits or {})

    # A brief trial finds mistakes before the long wait, and compiles what would else be timed.
    for edit in apply_edits(all_edits(TRIAL_TEXTS), TRIAL_TEXTS):
        require(edit not in rewritten.counts, f'An edit is named "{edit}". Rename that rewrite.')
    for wm in (None, *watermarks):
        n_tokens = min(max_new_tokens, getattr(wm, "context_width", 0) + 2)
        brief = settings | {"max_new_tokens": n_tokens, "min_new_tokens": 0}
        write(model, tokenizer, prompts[:1], wm, brief, payloads=random_payloads(wm, 1, seed))

    total = len(repeated) * (1 + len(watermarks))
    with tqdm(
        desc="unmarked", total=total, unit="answer", leave=False, disable=not progress
    ) as bar:
        answer = partial(write, model, tokenizer, repeated, batch_size=batch_size, seed=seed)
        unmarked = answer(None, settings, on_batch=bar.update)
        arms = [measures.cost("unmarked", unmarked)]
        # A model may answer with nothing at all, so the trial's words are there too.
        edits_in_force = all_edits(unmarked.texts + TRIAL_TEXTS)
        intact: dict[str, list[float]] = {e: [] for e in (*edits_in_force, *rewritten.counts)}
        for name, wm, detector in zip(names, watermarks, detectors, strict=True):
            bar.set_description(name)
            payloads = random_payloads(wm, len(repeated), seed)
            marked = answer(wm, settings, on_batch=bar.update, payloads=payloads)
            bar.set_description(f"{name}, measuring")
            from_elsewhere = rewritten.of_arm(name, marked.texts)
            from_here = apply_edits(edits_in_force, marked.texts)
            edited = {e: dict(enumerate(texts)) for e, texts in from_here.items()} | from_elsewhere
            for edit, texts in edited.items():
                intact[edit] += (left_intact(marked.texts[n], text) for n, text in texts.items())
            arm = measures.cost(name, marked)
            arms.append(measures.with_detection(arm, detector, marked, unmarked, edited))

    conditions = Conditions(
        model=_model_name(model),
        judge=_model_name(judge_pair[0]),
        reader=None if reader is None else _model_name(reader),
        rewriter=None if rewriter_pair is None else _model_name(rewriter_pair[0]),
        sampling=_sampling_in_force(model, settings),
        prompts=len(prompts),
        samples=samples,
        human_texts=len(human_texts),
        rewrites=rewritten.counts,
        fpr=float(fpr),
        batch_size=batch_size,
        seed=seed,
        device=str(model.device),
        hfwm=__version__,
    )
    return Report(conditions, {edit: fmean(shares) for edit, shares in intact.items()}, arms)


def _without_payload(wm: Watermark) -> Watermark:
    """Each answer gets a payload of its own, so the report must name none."""
    return replace(wm, payload=None) if isinstance(wm, TokenScheme) else wm


def _checked_lengths(lengths: Iterable[int] | None, max_new_tokens: int) -> list[int]:
    if lengths is None:
        return [*(n for n in LENGTHS if n < max_new_tokens), max_new_tokens]
    lengths = sorted(set(map(int, lengths)))
    require(all(0 < n <= max_new_tokens for n in lengths), "lengths must be 1 to max_new_tokens.")
    return lengths


def _with_tokenizer(given: ModelLike | tuple[ModelLike, TokenizerLike]) -> tuple[Model, Tokenizer]:
    if isinstance(given, tuple):
        return open_model(given[0]), open_tokenizer(given[1])
    name = given if isinstance(given, str | os.PathLike) else getattr(given, "name_or_path", "")
    require(name, "Give a judge or a rewriter by name, or as a (model, tokenizer) pair.")
    return open_model(given), open_tokenizer(name)


def _arm_names(watermarks: Sequence[Watermark]) -> list[str]:
    """Each scheme's name, with the parameters that tell it from others of its kind."""
    names, seen = [], Counter[str]()
    for wm in watermarks:
        alike = [other.parameters for other in watermarks if other.name == wm.name]
        differences = [
            f"{parameter}={value}"
            for parameter, value in wm.parameters.items()
            if any(other.get(parameter) != value for other in alike)
        ]
        name = type(wm).__name__ + (f"({', '.join(differences)})" if differences else "")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def _model_name(model: Model) -> str:
    return model.name_or_path or type(model).__name__


def _sampling_in_force(model: Model, settings: Mapping[str, object]) -> dict[str, Json]:
    """The settings that `generate` used. One that is no plain value goes by its type."""
    found: dict[str, object] = dict(DEFAULT_SAMPLING)
    for config in (model.generation_config, settings.get("generation_config")):
        found |= {n: v for n in DEFAULT_SAMPLING if (v := getattr(config, n, None)) is not None}
    return {
        name: value if isinstance(value, int | float | str | None) else type(value).__name__
        for name, value in {**found, **settings}.items()
        if name not in ("use_cache", "num_return_sequences")
    }
