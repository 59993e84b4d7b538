"""The hashes of SGLang, Meta's textseal and DeepMind's synthid-text, on wrapping integers."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hfwm.arrays import Floats, Ids

Unsigned = NDArray[np.uint64]

META_PRIMES = (
    10000019, 10000247, 10000439, 10000643, 10000747,
    10000867, 10000993, 10001213, 10001357, 10001501,
)  # fmt: skip


def murmur3(words: Sequence[ArrayLike]) -> NDArray[np.uint32]:
    """MurmurHash3 x86-32 with seed 0, over 32-bit words that broadcast against each other."""
    state: NDArray[np.uint32] = np.zeros(1, np.uint32)
    for word in words:
        word = np.atleast_1d(word).astype(np.uint32) * 0xCC9E2D51
        state = state ^ ((word << 15 | word >> 17) * 0x1B873593)
        state = (state << 13 | state >> 19) * 5 + 0xE6546B64
    state ^= 4 * len(words)
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    state ^= state >> 16
    return state


def _weighted(contexts: Ids, weights: Sequence[int]) -> Unsigned:
    return contexts.astype(np.uint64) @ np.array(weights[: contexts.shape[1]], np.uint64)[:, None]


def meta_13_bit_input(contexts: Ids, tokens: Ids) -> Unsigned:
    """All that Meta's 13-bit hash sees of a context and a token: one weighted sum."""
    return _weighted(contexts, META_PRIMES) + tokens.astype(np.uint64) * 100000007


def meta_13_bit(key: int, mixed: Unsigned) -> Floats:
    """The PRF values of Meta's default hash."""
    a = ((mixed + 500001713 * key % 2**64) * 627161965637).view(np.int64)
    return (((a ^ a >> 13) % 8191) / 8191).astype(np.float32)


def meta_53_bit_input(contexts: Ids, tokens: Ids) -> Unsigned:
    """All that Meta's 53-bit hash sees of a context and a token: one weighted sum."""
    context = _weighted(contexts, (1000003, 998244353, 1000000007))
    return context * 2654435769 + tokens.astype(np.uint64) * 2654435761


def meta_53_bit(key: int, mixed: Unsigned) -> Floats:
    """The PRF values of the hash that Meta calls "hires"."""
    h = mixed + 40503 * key % 2**64
    for _ in range(2):
        h = h + 0x61C8864680B583EB
        h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9
        h = (h ^ h >> 27) * 0x94D049BB133111EB
        h ^= h >> 31
    # The largest value would round to 1.
    return np.minimum(((h >> 11) + 0.5) / 2**53, 1 - 2**-53)


def synthid_text_bits(
    keys: Sequence[int], contexts: Ids, tokens: Ids
) -> dict[int, NDArray[np.uint8]]:
    """The [n, 1] g-values of DeepMind's synthid-text, under each distinct key."""

    def accumulate(state: Ids, value: Ids | np.int64 | int) -> Ids:
        return (state + value) * 6364136223846793005 + 1

    signed = np.array(keys, "<u8").view("<i8")
    start = int.from_bytes(hashlib.sha256(signed.tobytes()).digest()) % (2**63 - 1)
    ngrams, bits = np.full(tokens.shape, start), {}
    for column in (*contexts.T[..., None], tokens):
        ngrams = accumulate(ngrams, column)
    for key, value in zip(keys, signed, strict=True):
        state = accumulate(ngrams, value)
        for _ in range(12):
            state = accumulate(state, 1) >> 5
        bits[key] = (state >> 30 & 1).astype(np.uint8)
    return bits
