"""`hfwm.radioactivity`: was a model trained on marked text? It is TextSeal's test."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from hfwm.arrays import Ids
from hfwm.detection.documents import as_tokens
from hfwm.detection.inputs import Input, TextOrIds, checked_texts, input_groups
from hfwm.detection.reader import N_RIVALS, Reader, Reading
from hfwm.detection.scorers import TokenScorer
from hfwm.detection.selection import Selection, select
from hfwm.detection.statistics import PlainStatistic
from hfwm.detection.verdicts import Setup, build_detection, checked_fpr
from hfwm.errors import require
from hfwm.loading import ModelLike, TokenizerLike, open_tokenizer
from hfwm.results.detection import Detection
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark

UNSCORED = -1  # in place of a predicted token


def radioactivity(
    model: ModelLike,
    tokenizer: TokenizerLike,
    wm: Watermark,
    texts: Iterable[str],
    *,
    prompts: str | Sequence[TextOrIds] | None = None,
    fpr: float = 1e-3,
) -> Detection:
    """Test whether a model was trained on marked text.

    Such a model learns to prefer the key's tokens. So the suspect reads marked texts, and its
    likeliest next token at each place is scored, in place of the token that stands there.

    Args:
        model: The suspect: a causal language model with the same vocabulary, or its name.
        tokenizer: The tokenizer of the model that generated the texts, or its name.
        wm: Their watermark.
        texts: Marked texts. Those that the suspect may have been trained on show the most.
        prompts: What the texts answer, if it was trained on those too. They are never scored.
        fpr: The false-positive rate that you accept.

    Returns:
        A result whose p-value is the chance, over a random key, that a model which never saw that
        key's text scores as high.

    Raises:
        TypeError: For a sentence watermark.
        ValueError: For `Unigram` and selfhash, under which a model that copies would be flagged.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> hfwm.radioactivity(model, tokenizer, wm, ["The texts that you published."]).verdict
        'inconclusive'
    """
    scheme, fpr = checked_scheme(wm), checked_fpr(fpr)
    texts, tokenizer = checked_texts(texts, "texts"), open_tokenizer(tokenizer)
    require(texts, "radioactivity needs marked texts for the model to read.")
    scorer, reader = TokenScorer(scheme, tokenizer, None, "plain"), Reader(model, tokenizer)
    reader.check_vocabulary(tokenizer)

    parts, digest = [], hashlib.sha256()
    for inputs in input_groups(texts, None, prompts):
        documents = [forms[0] for forms in as_tokens(inputs, tokenizer)]
        digest.update("".join(document.sha256 for document in documents).encode())
        parts += _contexts_and_predictions(scorer, reader, inputs, [d.ids for d in documents])
    contexts, predictions = map(np.concatenate, zip(*parts, strict=True))

    # Only a context's first occurrence in the corpus is fresh. At any later one, text that the
    # model could copy from has already been steered by the very PRF values to be scored.
    _, first = np.unique(scheme.identity(contexts, np.zeros_like(predictions)), True, axis=0)
    first = first[predictions[first, 0] != UNSCORED]
    corpus = Selection.of_pairs(contexts[first], predictions[first])
    [score] = scorer.score_statistic(PlainStatistic(scheme, corpus))
    setup = Setup.of(scheme, "radioactivity", fpr, scorer.versions, tokenizer, reader.name)
    return build_detection(setup, score, digest.hexdigest())


def checked_scheme(wm: Watermark) -> TokenScheme:
    """The watermark, or an error if this test would not be valid for it."""
    if not isinstance(wm, TokenScheme):
        raise TypeError(
            f"radioactivity scores predicted tokens, so it needs one token watermark, not "
            f"{type(wm).__name__}."
        )
    require(
        not wm.reuses_prf_values,
        "radioactivity has no valid test for Unigram or selfhash: their PRF values recur within a "
        "text, so a model that only copies from what it reads would be flagged. Use TextSeal.",
    )
    return wm


def _contexts_and_predictions(
    scorer: TokenScorer, reader: Reader, inputs: list[Input], texts: list[Ids]
) -> list[tuple[Ids, Ids]]:
    """Those of each prompt and then of its text, in the order that the model read them."""
    scheme = scorer.scheme
    selection = select(scheme, texts, scorer.skipped(texts), each_context_once=True)
    reading = reader.read(texts, [item.prompt for item in inputs])[selection.places]
    predictions = _predictions(reading, selection.tokens)
    # A prompt may quote marked text, so its contexts are used up before its answer's.
    lead_ins = [reader.lead_in(item.prompt) if item.prompt else [] for item in inputs]
    quoted = select(scheme, [np.array(ids, np.int64) for ids in lead_ins])

    parts = []
    for prompt, text in zip(_by_text(quoted), _by_text(selection), strict=True):
        parts.append((quoted.contexts[prompt], np.full_like(quoted.tokens[prompt], UNSCORED)))
        parts.append((selection.contexts[text], predictions[text]))
    return parts


def _by_text(selection: Selection) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(selection.bounds)]


def _predictions(reading: Reading, tokens: Ids) -> Ids:
    """[n, 1], the model's likeliest token, or UNSCORED where too many tie to know them all.

    Ties, which are common in half precision, go to the lowest id. If they went to the token that
    stands in the text, its mark would be scored as the model's.
    """
    candidates = np.hstack([tokens, reading.rivals])
    log_probs = np.hstack([reading.log_prob[:, None], reading.rival_log_probs])
    best = log_probs == log_probs.max(1, keepdims=True)
    lowest = np.where(best, candidates, np.iinfo(np.int64).max).min(1, keepdims=True)
    return np.where(best.sum(1, keepdims=True) < N_RIVALS, lowest, UNSCORED)
