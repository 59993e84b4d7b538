"""The arithmetic of the hash, bit for bit vLLM's `philox4x32-10-v1`. docs/formats.md defines it.

It is written once, on 64-bit integers and with operators alone. Numba compiles it for the CPU and
Triton for NVIDIA cards. On any other device the same functions run on torch tensors.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numba.extending import overload, register_jitable
from torch import Tensor

MASK = 0xFFFFFFFF

# A 32-bit word in the low half of an int64, or a block of them.
Word = TypeVar("Word", int, Tensor)

# Plain functions that compiled code can call too. Inlining them lets its loops be vectorized.
inlined = register_jitable(forceinline=True)


def _multiply(word: Word, constant: int) -> Word:
    return (word & MASK) * constant


@overload(_multiply, jit_options={"forceinline": True})
def _multiply_compiled(word, constant):  # type: ignore[no-untyped-def]
    # The product overflows int64. Tensors wrap around, but compiled code must be told to.
    return lambda word, constant: np.int64(np.uint64(word & MASK) * np.uint64(constant))


@inlined
def philox(x0: Word, x1: Word, x2: Word, x3: Word, k0: Word, k1: Word) -> "Sequence[Word]":
    """Philox4x32 with ten rounds: four words and the key's two halves give four words."""
    for _ in range(10):
        # Only the low 32 bits of each word count, so the rest is masked off when it matters.
        left, right = _multiply(x0, 0xD2511F53), _multiply(x2, 0xCD9E8D57)
        x0, x1, x2, x3 = (right >> 32) ^ x1 ^ k0, right, (left >> 32) ^ x3 ^ k1, left
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return x0 & MASK, x1 & MASK, x2 & MASK, x3 & MASK


@inlined
def absorb(context: "Sequence[Word]", k0: Word, k1: Word) -> "Sequence[Word]":
    """Hash a context, four tokens at a time, into the state that all its candidates start from."""
    zero = k0 & 0  # of the key's type, be that a number or a block
    s0, s1, s2, s3 = zero + 0x574D4358, zero + len(context), zero, zero
    for at in range(0, len(context), 4):
        s0, s1, s2, s3 = philox(
            s0 ^ context[at],
            s1 ^ (context[at + 1] if at + 1 < len(context) else MASK - 1),
            s2 ^ (context[at + 2] if at + 2 < len(context) else MASK - 2),
            s3 ^ (context[at + 3] if at + 3 < len(context) else MASK - 3),
            k0 ^ at,
            k1,
        )
    return s0, s1, s2, s3


@inlined
def four_words(state: "Sequence[Word]", quad: Word, k0: Word, k1: Word) -> "Sequence[Word]":
    """The words of the tokens from 4 * quad to 4 * quad + 3."""
    s0, s1, s2, s3 = state
    return philox(quad, s0, s1, s2, k0 ^ s3, k1 ^ 0x574D544B)


@inlined
def pick(four: "Sequence[Word]", token: Word) -> Word:
    """`four[token % 4]`, without a branch."""
    w0, w1, w2, w3 = four
    odd, upper = -(token & 1), -((token >> 1) & 1)  # all ones or all zeros
    low, high = w0 ^ ((w0 ^ w1) & odd), w2 ^ ((w2 ^ w3) & odd)
    return low ^ ((low ^ high) & upper)


@inlined
def word(state: "Sequence[Word]", token: Word, k0: Word, k1: Word) -> Word:
    """The word of one token, after the context that gave this state."""
    return pick(four_words(state, token >> 2, k0, k1), token)


def to_uniform(top_24_bits: Tensor) -> Tensor:
    """float32((bits + 1) / (2**24 + 1)), in place, without the float64 that some devices lack."""
    top_24_bits += 1
    top_24_bits *= 2**-24 - 2**-48
    return top_24_bits


def words_by_torch(halves: Tensor, contexts: Tensor, tokens: Tensor) -> Tensor:
    """The whole hash on any device. `halves` is [rows, 2], or [1, 2] for one key in all rows."""
    k0, k1 = halves.T[:, :, None]
    return word(absorb(contexts.long().T[:, :, None], k0, k1), tokens.long(), k0, k1)
