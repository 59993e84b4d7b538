"""Which tokens count. A repeat has the same keyed number, so counting it would break the test."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hfwm.schemes.base import Ids, TokenScheme
from hfwm.spans import Spans

REASONS = (None, "context", "repeat", "skipped", "certain")
COUNTED, CONTEXT, REPEAT, SKIPPED, CERTAIN = range(len(REASONS))


@dataclass(frozen=True)
class Selection:
    """A batch laid end to end, and the tokens of it that count."""

    ids: Ids  # [all tokens]
    status: NDArray[np.uint8]  # [all tokens], an index into REASONS
    starts: Ids  # [documents + 1], where each document begins among all tokens
    bounds: Ids  # [documents + 1], and where among those that count
    rows: Ids  # [counted], their places among all tokens
    contexts: Ids  # [counted, context_width]
    tokens: Ids  # [counted, 1]


def select(
    scheme: TokenScheme,
    documents: list[Ids],
    spans: Spans | None,
    entropy: NDArray[Any] | None = None,
    *,
    each_context_once: bool = False,
) -> Selection:
    width = scheme.context_width
    starts = np.cumsum([0, *map(len, documents)])
    padded = np.concatenate([np.zeros(width, np.int64), *documents, np.zeros(1, np.int64)])
    windows = sliding_window_view(padded, width + 1)[:-1]
    status = np.zeros(starts[-1], np.uint8)
    if entropy is not None and scheme.min_entropy is not None:
        status[entropy <= scheme.min_entropy] = CERTAIN
    if spans:
        for ids, start in zip(documents, starts, strict=False):
            status[start : start + len(ids)][spans.closed(torch.tensor(ids)).numpy()] = SKIPPED
    contexts, tokens = windows[:, :width], windows[:, width:]
    identities = scheme.identity(contexts, np.zeros_like(tokens) if each_context_once else tokens)
    rows, contexts, tokens = _first_occurrences(identities, padded, starts, width, status)
    bounds = np.searchsorted(rows, starts)
    return Selection(padded[width:-1], status, starts, bounds, rows, contexts, tokens)


@numba.njit(cache=True, nogil=True)
def _first_occurrences(
    identities: Any, padded: Any, starts: Any, width: int, status: Any
) -> tuple[Any, Any, Any]:
    """Mark each document's first tokens and repeats in `status`, and gather the others."""
    rows = np.empty(len(status), np.int64)
    contexts = np.empty((len(status), width), np.int64)
    tokens = np.empty((len(status), 1), np.int64)
    n = 0
    for document in range(len(starts) - 1):
        start, stop = starts[document], starts[document + 1]
        status[start : min(start + width, stop)] = CONTEXT
        bits = int(np.log2(stop - start + 1)) + 3
        seen = np.zeros(1 << bits, np.uint64)  # an open-addressing set of signatures
        for row in range(start, stop):
            if status[row] != COUNTED:
                continue
            # Two identities that shared a signature would cost one token, never validity.
            signature = np.uint64(1)
            for column in range(identities.shape[1]):
                signature ^= signature >> np.uint64(29)
                signature += np.uint64(identities[row, column])
                signature *= np.uint64(0x9E3779B97F4A7C15)
            signature |= np.uint64(1)
            slot = np.int64(signature >> np.uint64(64 - bits))
            while seen[slot] and seen[slot] != signature:
                slot = (slot + 1) & (len(seen) - 1)
            if seen[slot]:
                status[row] = REPEAT
                continue
            seen[slot] = signature
            rows[n], tokens[n, 0] = row, padded[row + width]
            for column in range(width):
                contexts[n, column] = padded[row + column]
            n += 1
    return rows[:n], contexts[:n], tokens[:n]
