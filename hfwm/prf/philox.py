"""The native hash, bit for bit vLLM's `philox4x32-10-v1`. See docs/formats.md.

The arithmetic is written once, on int64, with operators alone. On the CPU Numba compiles it for
scalars. On any other device the same functions run on torch tensors.
"""

from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba.extending import overload, register_jitable
from numpy.typing import NDArray
from torch import Tensor

from hfwm.keys import Key

NAME = "philox4x32-10-v1"
MASK = 0xFFFFFFFF

Array = TypeVar("Array", Tensor, NDArray[Any])
Words = tuple[Any, Any, Any, Any]


def _multiply(word: Any, constant: int) -> Any:
    return (word & MASK) * constant


@overload(_multiply)
def _multiply_compiled(word, constant):  # type: ignore[no-untyped-def]
    # The product overflows int64. Tensors wrap around, but compiled code must be told to.
    return lambda word, constant: np.int64(np.uint64(word & MASK) * np.uint64(constant))


@register_jitable
def philox(x0: Any, x1: Any, x2: Any, x3: Any, k0: Any, k1: Any) -> Words:
    for _ in range(10):
        # Only the low 32 bits of each word count, so the rest is masked off when it matters.
        left, right = _multiply(x0, 0xD2511F53), _multiply(x2, 0xCD9E8D57)
        x0, x1, x2, x3 = (right >> 32) ^ x1 ^ k0, right, (left >> 32) ^ x3 ^ k1, left
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return x0 & MASK, x1 & MASK, x2 & MASK, x3 & MASK


@register_jitable
def _absorb(context: Any, k0: int, k1: int) -> Words:
    width = len(context)
    s0, s1, s2, s3 = 0x574D4358, width, 0, 0
    for at in range(0, width, 4):
        s0, s1, s2, s3 = philox(
            s0 ^ context[at],
            s1 ^ (context[at + 1] if at + 1 < width else MASK - 1),
            s2 ^ (context[at + 2] if at + 2 < width else MASK - 2),
            s3 ^ (context[at + 3] if at + 3 < width else MASK - 3),
            k0 ^ at,
            k1,
        )
    return s0, s1, s2, s3


@register_jitable
def _word(state: Words, token: Any, k0: int, k1: int) -> Any:
    s0, s1, s2, s3 = state
    w0, w1, w2, w3 = philox(token >> 2, s0, s1, s2, k0 ^ s3, k1 ^ 0x574D544B)
    odd, upper = -(token & 1), -((token >> 1) & 1)  # all ones or all zeros
    low, high = w0 ^ ((w0 ^ w1) & odd), w2 ^ ((w2 ^ w3) & odd)
    return low ^ ((low ^ high) & upper)


@numba.njit(cache=True, nogil=True)
def _words_on_cpu(contexts: Any, tokens: Any, k0: int, k1: int, out: Any) -> None:
    for row in range(tokens.shape[0]):
        state = _absorb(contexts[row], k0, k1)
        for column in range(tokens.shape[1]):
            out[row, column] = _word(state, tokens[row, column], k0, k1)


def words_on_device(contexts: Tensor, tokens: Tensor, k0: int, k1: int) -> Tensor:
    return _word(_absorb(contexts.long().T[:, :, None], k0, k1), tokens.long(), k0, k1)


def words(key: Key, contexts: Array, tokens: Array) -> Array:
    """[rows, width] contexts and [rows, candidates] tokens -> a keyed 32-bit word each."""
    k1, k0 = divmod(key.reveal(), 2**32)
    if isinstance(tokens, Tensor):
        if tokens.device.type != "cpu":
            return words_on_device(contexts, tokens, k0, k1)
        return torch.from_numpy(words(key, contexts.numpy(), tokens.numpy()))
    out = np.empty(tokens.shape, np.int64)
    # One memory layout, so that one compiled version serves every caller.
    contexts, tokens = (np.require(array, np.int64, ["C", "W"]) for array in (contexts, tokens))
    _words_on_cpu(contexts, tokens, k0, k1, out)
    return out


def to_uniform(word: Array) -> Array:
    """float32(((word >> 8) + 1) / (2**24 + 1)), without the float64 that some devices lack."""
    top = word >> 8
    value: Any = top.float() if isinstance(top, Tensor) else top.astype(np.float32)
    value += 1
    value *= 2**-24 - 2**-48
    return value


def uniforms(key: Key, contexts: Array, tokens: Array) -> Array:
    """As `words`, but float32 strictly between 0 and 1."""
    return to_uniform(words(key, contexts, tokens))
