"""Which tokens count. A repeat has the same PRF value, so counting it would break the p-value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numba.extending import register_jitable
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hfwm.arrays import Bools, Codes, Floats, Ids, compiled
from hfwm.schemes.token_scheme import TokenScheme

# Why a token does not count. The first is for those that do.
REASONS = (None, "context", "repeat", "skipped", "certain", "limit", "boilerplate")
COUNTED, CONTEXT, REPEAT, SKIPPED, CERTAIN, LIMIT, BOILERPLATE = range(len(REASONS))


@dataclass(frozen=True)
class Selection:
    """Several texts laid end to end, and the tokens of them that count."""

    ids: Ids  # [all tokens]
    reason_codes: Codes  # [all tokens], an index into REASONS
    starts: Ids  # [texts + 1], where each text begins among all tokens
    bounds: Ids  # [texts + 1], and where among those that count
    places: Ids  # [counted], where those stand among all tokens
    contexts: Ids  # [counted, context_width]
    tokens: Ids  # [counted, 1]

    @classmethod
    def of_pairs(cls, contexts: Ids, tokens: Ids) -> "Selection":
        """One text made of these contexts and tokens, which the caller knows to be distinct."""
        ends, codes = np.array([0, len(tokens)]), np.zeros(len(tokens), np.uint8)
        return cls(tokens[:, 0], codes, ends, ends, np.arange(len(tokens)), contexts, tokens)

    def count_reasons(self) -> Ids:
        """[texts, reasons], how many tokens of each text have each of the `REASONS`."""
        return _count_reasons(self.reason_codes, self.starts, len(REASONS))

    def sum_by_text(self, values: Floats) -> Floats:
        """[counted] values -> [texts] sums."""
        starts = self.bounds[:-1]
        sums, has_some = np.zeros(len(starts)), self.bounds[1:] > starts
        sums[has_some] = np.add.reduceat(values, starts[has_some])
        return sums


def select(
    scheme: TokenScheme,
    texts: Sequence[Ids],
    skipped: Bools | None = None,
    entropy: Floats | None = None,
    *,
    each_context_once: bool = False,
    limit: int | None = None,
    shared: Bools | None = None,
) -> Selection:
    """Find the tokens whose PRF values are independent, and that the scheme can have marked.

    Args:
        scheme: Says what a token's context is, and what makes it a repeat.
        texts: The ids of each text.
        skipped: [all tokens], true in the spans of `skip_between`.
        entropy: [all tokens], a reader's, for a scheme that marks only uncertain steps.
        each_context_once: Count one token after a context, even if the scheme allows several.
        limit: Count no more tokens than this in a text.
        shared: [all tokens], true in boilerplate.
    """
    width = scheme.context_width
    starts = np.cumsum([0, *map(len, texts)])
    padded = np.concatenate([np.zeros(width, np.int64), *texts, np.zeros(1, np.int64)])
    ids, preceding = padded[width:-1], sliding_window_view(padded, width)[: starts[-1]]

    codes = np.zeros(len(ids), np.uint8)
    if entropy is not None and scheme.min_entropy is not None:
        codes[entropy <= scheme.min_entropy] = CERTAIN
    if shared is not None:
        codes[shared] = BOILERPLATE
    if skipped is not None:
        codes[skipped] = SKIPPED

    @cache
    def repeat_lengths() -> Ids:
        lengths = _repeat_lengths(ids, starts, codes, width)
        if scheme.deduplicate_contexts != "none":
            # The answer has had even the longest context here, so the token was sampled plainly.
            codes[(lengths == width) & (codes == COUNTED)] = REPEAT
        return lengths

    contexts, tokens = scheme.contexts(preceding, repeat_lengths), ids[:, None]
    identities = scheme.identity(contexts, np.zeros_like(tokens) if each_context_once else tokens)
    counted = _first_occurrences(identities, contexts, ids, starts, codes, limit or len(ids))
    return Selection(ids, codes, starts, np.searchsorted(counted[0], starts), *counted)


@register_jitable
def _new_set(size: int) -> NDArray[np.uint64]:
    """An open-addressing hash set with room for this many signatures."""
    return np.zeros(1 << (int(np.log2(size + 1)) + (3 if size < 2**20 else 2)), np.uint64)


@register_jitable(forceinline=True)
def _mix(signature: np.uint64, value: int) -> np.uint64:
    """Extend a 64-bit signature. Two that collided would cost one token, never validity."""
    signature ^= signature >> np.uint64(29)
    return (signature + np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)


@register_jitable(forceinline=True)
def _add(seen: NDArray[np.uint64], signature: np.uint64) -> bool:
    """Put a signature in the set, and say whether it is new."""
    signature |= np.uint64(1)  # 0 marks an empty slot
    slot = np.int64(signature >> np.uint64(32)) & (len(seen) - 1)
    while seen[slot] and seen[slot] != signature:
        slot = (slot + 1) & (len(seen) - 1)
    is_new, seen[slot] = not seen[slot], signature
    return is_new


@compiled
def _first_occurrences(
    identities: Ids, contexts: Ids, ids: Ids, starts: Ids, codes: Codes, limit: int
) -> tuple[Ids, Ids, Ids]:
    """Enter each text's first tokens and repeats in `codes`, and gather the tokens that count."""
    width = contexts.shape[1]
    places, kept_tokens = np.empty(len(ids), np.int64), np.empty((len(ids), 1), np.int64)
    kept_contexts, n = np.empty((len(ids), width), np.int64), 0
    for text in range(len(starts) - 1):
        start, stop, last = starts[text], starts[text + 1], n + limit
        codes[start : min(start + width, stop)] = CONTEXT
        seen = _new_set(stop - start)
        for place in range(start, stop):
            if codes[place] != COUNTED:
                continue
            signature = np.uint64(1)
            for column in range(identities.shape[1]):
                signature = _mix(signature, identities[place, column])
            if not _add(seen, signature) or n == last:
                codes[place] = LIMIT if n == last else REPEAT
                continue
            places[n], kept_tokens[n, 0] = place, ids[place]
            for column in range(width):
                kept_contexts[n, column] = contexts[place, column]
            n += 1
    return places[:n], kept_contexts[:n], kept_tokens[:n]


@compiled
def _repeat_lengths(ids: Ids, starts: Ids, codes: Codes, width: int) -> Ids:
    """For every position at once, what `hfwm.sampling.repeats.repeat_lengths` gives for one."""
    lengths, signatures = np.zeros(len(ids), np.int64), np.ones(len(ids), np.uint64)
    for text in range(len(starts) - 1):
        start, stop = starts[text], starts[text + 1]
        for length in range(1, width + 1):
            seen = _new_set(stop - start)
            for place in range(start + length, stop):
                signatures[place] = _mix(signatures[place], ids[place - length])
                if codes[place] != SKIPPED and not _add(seen, signatures[place]):
                    lengths[place] = length
    return lengths


@compiled
def _count_reasons(codes: Codes, starts: Ids, n_reasons: int) -> Ids:
    counts = np.zeros((len(starts) - 1, n_reasons), np.int64)
    for text in range(len(counts)):
        for code in codes[starts[text] : starts[text + 1]]:
            counts[text, code] += 1
    return counts
