"""Makes the receipt of an answer, and hands it to whoever listens."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from hfwm.hook.processor import MarkingRule
from hfwm.hook.witness import Step
from hfwm.results.receipt import Receipt
from hfwm.results.score import Score
from hfwm.semantic.sentences import split

Listener = Callable[[Receipt], object]
LOGGER = logging.getLogger("hfwm")
# A Detector's default, at which receipts say whether an answer is detectable.
LOG_FPR = math.log(1e-3)


@runtime_checkable
class ScoresSentences(Protocol):
    """What a receipt needs of a sentence scheme."""

    name: str
    fingerprint: str

    def score(self, sentences: Sequence[str]) -> Score: ...


def with_logger(callbacks: Iterable[Listener | None]) -> list[Listener]:
    """Who gets the receipts. If nobody does, none is worked out."""
    listeners: list[Listener] = [_log] if LOGGER.isEnabledFor(logging.INFO) else []
    for callback in callbacks:
        if callback is not None and callback not in listeners:
            listeners.append(callback)
    return listeners


def token_receipt(
    scheme: MarkingRule | None, tokens: Sequence[int], steps: Sequence[Step]
) -> Receipt:
    """For an answer's tokens, the steps that chose them, and a scheme with one payload at most."""
    if scheme is None:
        return Receipt(n_skipped=len(tokens))
    pairs = list(zip(steps, tokens, strict=False))
    n_marked = sum(step.is_marked for step, _ in pairs)
    scored = [[*step.context, token] for step, token in pairs if step.context is not None]
    return Receipt(
        scheme.name,
        scheme.fingerprint,
        scheme.payload if isinstance(scheme.payload, int) else None,
        n_marked=n_marked,
        n_skipped=len(tokens) - n_marked,
        detectable=n_marked > 0 and _log_p(scheme, scored) <= LOG_FPR,
    )


def sentence_receipt(scheme: ScoresSentences, text: str) -> Receipt:
    """For the text of an answer whose sentences this scheme chose."""
    sentences = [text[start:end] for start, end in split(text)]
    score = scheme.score(sentences)
    return Receipt(
        scheme.name,
        scheme.fingerprint,
        unit="sentence",
        n_marked=score.n_scored,
        n_skipped=len(sentences) - score.n_scored,
        detectable=bool(score.log_p <= LOG_FPR),
    )


def _log_p(scheme: MarkingRule, scored: list[list[int]]) -> float:
    """The plain test of rows of a context and a token. It needs no search, but pays for one."""
    contexts, tokens = np.hsplit(np.array(scored), [-1])
    width = scheme.context_width
    # Answers that begin alike share those steps' records. The last has this answer's stream.
    contexts[:, width:] = contexts[-1, width:]
    identities = scheme.identity(contexts[:, :width], tokens)
    _, first = np.unique(identities, axis=0, return_index=True)
    evidence = scheme.evidence(contexts[first], tokens[first])[:, 0].tolist()
    n_streams = scheme.voices << scheme.payload_bits
    return Score.from_evidence(evidence, scheme.null).log_p + math.log(n_streams)


def _log(receipt: Receipt) -> None:
    LOGGER.info("%s", json.dumps(receipt.to_dict()), extra={"receipt": receipt})
