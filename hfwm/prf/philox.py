"""The native hash, bit for bit vLLM's `philox4x32-10-v1`. See docs/formats.md.

The arithmetic is written once, on int64, with operators alone. On the CPU Numba compiles it for
scalars, and on CUDA Triton does for blocks. Anywhere else the same functions run on torch tensors.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from numba.extending import overload, register_jitable
from numpy.typing import NDArray
from torch import Tensor

from hfwm import gpu
from hfwm.keys import Key

NAME = "philox4x32-10-v1"
MASK = 0xFFFFFFFF

Array = TypeVar("Array", Tensor, NDArray[Any])
Words = tuple[Any, Any, Any, Any]
# Plain functions that compiled code can call too. Inlining them lets the loops be vectorized.
inlined = register_jitable(forceinline=True)


def _multiply(word: Any, constant: int) -> Any:
    return (word & MASK) * constant


@overload(_multiply, jit_options={"forceinline": True})
def _multiply_compiled(word, constant):  # type: ignore[no-untyped-def]
    # The product overflows int64. Tensors wrap around, but compiled code must be told to.
    return lambda word, constant: np.int64(np.uint64(word & MASK) * np.uint64(constant))


@inlined
def philox(x0: Any, x1: Any, x2: Any, x3: Any, k0: Any, k1: Any) -> Words:
    for _ in range(10):
        # Only the low 32 bits of each word count, so the rest is masked off when it matters.
        left, right = _multiply(x0, 0xD2511F53), _multiply(x2, 0xCD9E8D57)
        x0, x1, x2, x3 = (right >> 32) ^ x1 ^ k0, right, (left >> 32) ^ x3 ^ k1, left
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return x0 & MASK, x1 & MASK, x2 & MASK, x3 & MASK


@inlined
def absorb(context: Any, k0: Any, k1: Any) -> Words:
    zero = k0 & 0  # of the keys' own type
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
def four_words(state: Any, quad: Any, k0: Any, k1: Any) -> Words:
    """The words of the tokens from 4 * quad to 4 * quad + 3."""
    s0, s1, s2, s3 = state
    return philox(quad, s0, s1, s2, k0 ^ s3, k1 ^ 0x574D544B)


@inlined
def pick(four: Any, token: Any) -> Any:
    w0, w1, w2, w3 = four
    odd, upper = -(token & 1), -((token >> 1) & 1)  # all ones or all zeros
    low, high = w0 ^ ((w0 ^ w1) & odd), w2 ^ ((w2 ^ w3) & odd)
    return low ^ ((low ^ high) & upper)


@inlined
def word(state: Any, token: Any, k0: Any, k1: Any) -> Any:
    return pick(four_words(state, token >> 2, k0, k1), token)


@numba.njit(cache=True, nogil=True)
def _hash_on_cpu(halves: Any, contexts: Any, tokens: Any, shift: int, out: Any) -> None:
    """`halves` and `tokens` have a row for each context, or one row for all."""
    width = contexts.shape[1]
    if len(halves) == 1 and tokens.shape == (len(contexts), 1) and width in (1, 4):
        # Detection and selfhash. With the width spelled out, they are vectorized across rows.
        (k0, k1), c, own, flat = halves[0], contexts.ravel(), tokens.ravel(), out.ravel()
        if width == 1:
            for row in range(len(flat)):
                flat[row] = word(absorb((c[row],), k0, k1), own[row], k0, k1) >> shift
            return
        for row in range(len(flat)):
            state = absorb((c[4 * row], c[4 * row + 1], c[4 * row + 2], c[4 * row + 3]), k0, k1)
            flat[row] = word(state, own[row], k0, k1) >> shift
        return
    is_vocabulary = len(tokens) == 1 and np.array_equal(tokens[0], np.arange(out.shape[1]))
    quads = out.shape[1] // 4 if is_vocabulary else 0
    for row in range(len(contexts)):
        k0, k1 = halves[min(row, len(halves) - 1)]
        state, flat = absorb(contexts[row], k0, k1), out[row]
        for quad in range(quads):
            four = four_words(state, quad, k0, k1)
            for at in range(4):
                flat[4 * quad + at] = four[at] >> shift
        own, flat = tokens[min(row, len(tokens) - 1), 4 * quads :], flat[4 * quads :]
        for column in range(len(own)):
            flat[column] = word(state, own[column], k0, k1) >> shift


def hash_on_device(halves: Tensor, contexts: Tensor, tokens: Tensor) -> Tensor:
    k0, k1 = halves.T[:, :, None]
    return word(absorb(contexts.long().T[:, :, None], k0, k1), tokens.long(), k0, k1)


def _hash(halves: Any, contexts: Any, tokens: Any, shift: int, dtype: str) -> Any:
    if isinstance(tokens, Tensor):
        if tokens.device.type != "cpu":
            full = hash_on_device(torch.as_tensor(halves, device=tokens.device), contexts, tokens)
            return (full >> shift).to(getattr(torch, dtype))
        return torch.from_numpy(_hash(halves, contexts.numpy(), tokens.numpy(), shift, dtype))
    out = np.empty(tokens.shape, dtype)
    arrays = halves, contexts, tokens if tokens.strides[0] else tokens[:1]
    # One memory layout, so that one compiled version serves every caller.
    _hash_on_cpu(*(np.require(array, np.int64, ["C", "W"]) for array in arrays), shift, out)
    return out


def _halves(*keys: Key) -> list[tuple[int, int]]:
    return [divmod(key.reveal(), 2**32)[::-1] for key in keys]


def words(key: Key, contexts: Array, tokens: Array) -> Array:
    """[rows, width] contexts and [rows, candidates] tokens -> a keyed 32-bit word each."""
    if isinstance(tokens, Tensor) and gpu.serves(tokens):
        return gpu.kernels().hash_tokens(key, contexts, tokens, torch.int64)
    return _hash(_halves(key), contexts, tokens, 0, "int64")


def uniforms(key: Key, contexts: Array, tokens: Array) -> Array:
    """As `words`, but float32 strictly between 0 and 1."""
    if isinstance(tokens, Tensor) and gpu.serves(tokens):
        return gpu.kernels().hash_tokens(key, contexts, tokens, torch.float32)
    return to_uniform(_hash(_halves(key), contexts, tokens, 8, "float32"))


def routed_uniforms(keys: Sequence[Key], route: Tensor, contexts: Tensor, tokens: Tensor) -> Tensor:
    """As `uniforms`, with each row under the key that its entry of `route` picks."""
    halves = torch.tensor(_halves(*keys), device=route.device)[route.long()]
    return to_uniform(_hash(halves, contexts, tokens, 8, "float32"))


def to_uniform(top_24_bits: Any) -> Any:
    """float32((bits + 1) / (2**24 + 1)), in place, without the float64 that some devices lack."""
    top_24_bits += 1
    top_24_bits *= 2**-24 - 2**-48
    return top_24_bits
