"""`hfwm.radioactivity`: was a model trained on marked text? It is TextSeal's test."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from hfwm.detection.checker import Checker
from hfwm.detection.documents import encode
from hfwm.detection.inputs import groups
from hfwm.detection.reader import N_RIVALS, Reader, Reading
from hfwm.detection.selection import Selection, select
from hfwm.detection.verdicts import checked_fpr
from hfwm.errors import require
from hfwm.evaluation.writing import checked_texts
from hfwm.results.detection import Detection
from hfwm.schemes.base import Ids, TokenScheme
from hfwm.vocabulary import open_tokenizer

UNSCORED = -1  # in place of a predicted token


def radioactivity(
    model: Any,
    tokenizer: Any,
    wm: TokenScheme,
    texts: Iterable[str],
    *,
    prompts: Any = None,
    fpr: float = 1e-3,
) -> Detection:
    """Test whether a model has learned the mark, by scoring what it predicts as it reads.

    The p-value is the chance, over a random key, that a model that never saw that key's text
    scores as high.

    Args:
        model: The suspect: a causal language model with the writer's vocabulary, or its name.
        texts: Marked texts. Those that it may have been trained on show the most.
        prompts: What the texts answer, if it was trained on those too. They are never scored.
    """
    check_scheme(wm)
    texts, tokenizer = checked_texts(texts, "texts"), open_tokenizer(tokenizer)
    require(texts, "radioactivity needs marked texts for the model to read.")
    fpr = checked_fpr(fpr)
    if wm.pin:
        wm.pin.check(tokenizer)
    reader = Reader(model, tokenizer)
    reader.check_vocabulary(tokenizer)
    checker = Checker(wm, tokenizer, reader, "plain", fpr, index=0, n_tried=1)

    parts, digest = [], hashlib.sha256()
    for group in groups(texts, None, prompts):
        documents = encode(group, tokenizer)
        digest.update("".join(document.sha256 for document in documents).encode())
        ids = [document.ids for document in documents]
        selection = select(wm, ids, checker.spans, each_context_once=True)
        reading = reader.read(ids, [item.prompt for item in group])[selection.rows]
        predictions = _predictions(reading, selection.tokens)
        # A prompt may quote marked text, so its contexts are used up before its answer's.
        lead_ins = [reader.lead_in(item.prompt) if item.prompt else [] for item in group]
        quoted = select(wm, [np.array(own, np.int64) for own in lead_ins], None)
        for before, own in zip(_by_document(quoted), _by_document(selection), strict=True):
            parts.append((quoted.contexts[before], np.full_like(quoted.tokens[before], UNSCORED)))
            parts.append((selection.contexts[own], predictions[own]))
    contexts, predictions = map(np.concatenate, zip(*parts, strict=True))
    # Only a context's first occurrence in the corpus is fresh. At any later one, text that the
    # model could copy from has already been steered by the very numbers to be scored.
    _, first = np.unique(wm.identity(contexts, np.zeros_like(predictions)), True, axis=0)
    first = first[predictions[first, 0] != UNSCORED]

    n, log10_p, score, z_score = len(first), 0.0, 0.0, 0.0
    if n:
        score = float(wm.evidence(contexts[first], predictions[first]).sum())
        log10_p = min(
            0.0, float(wm.null.log_tail(np.array([score]), np.array([n]))[0]) / math.log(10)
        )
        z_score = (score - n * wm.null.mean) / math.sqrt(n * wm.null.variance)
    verdicts = replace(checker.verdicts, test="radioactivity")
    figures = 10**log10_p, log10_p, score, z_score, n
    return verdicts.give(*figures, could_tell=n >= wm.min_scored, sha256=digest.hexdigest())


def check_scheme(wm: Any) -> None:
    if not isinstance(wm, TokenScheme):
        raise TypeError(
            f"radioactivity scores predicted tokens, so it needs one token watermark, not "
            f"{type(wm).__name__}."
        )
    require(
        wm.context_width and "selfhash" not in wm.parameters.values(),
        "radioactivity has no valid test for Unigram or selfhash: their keyed numbers recur within "
        "a text, so a model that only copies from what it reads would be flagged. Use TextSeal.",
    )


def _by_document(selection: Selection) -> list[slice]:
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
