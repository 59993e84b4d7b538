"""The PRF of hfwm's own schemes, on NumPy arrays and on tensors of any device.

Its values are the same everywhere, bit for bit, and equal vLLM's. `hfwm/kernels/rounds.py` has
the arithmetic.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hfwm import kernels
from hfwm.arrays import Array, Floats, Ids, compiled
from hfwm.kernels.rounds import absorb, four_words, to_uniform, word, words_by_torch
from hfwm.keys import Key
from hfwm.prf.streams import with_streams

NAME = "philox4x32-10-v1"


def uniforms(key: Key, contexts: Array, tokens: Array) -> Array:
    """Compute the PRF value of each token after its context: a number between 0 and 1.

    Over a random key, the values of distinct (context, token) pairs are independent and uniform.

    Args:
        key: The key to hash with, such as a scheme's `hash_key`.
        contexts: [rows, width] ids, as a NumPy array or a tensor.
        tokens: [rows, candidates] ids, of the same kind.

    Returns:
        [rows, candidates] float32 values, never exactly 0 or 1, of that kind too.

    Example:
        >>> import numpy as np
        >>> from hfwm.prf.philox import uniforms
        >>> key = hfwm.Gumbel("a passphrase").hash_key
        >>> uniforms(key, np.array([[1, 2, 3, 4]]), np.array([[7, 8]])).shape
        (1, 2)
    """
    if isinstance(tokens, Tensor) and kernels.can_use_triton(tokens):
        return kernels.hash_tokens(key, contexts, tokens, torch.float32)
    return to_uniform(_hash(_halves(key), contexts, tokens, 8, "float32"))  # type: ignore[arg-type,return-value]


def words(key: Key, contexts: Array, tokens: Array) -> Array:
    """As `uniforms`, but each value is 32 random bits, in an int64."""
    if isinstance(tokens, Tensor) and kernels.can_use_triton(tokens):
        return kernels.hash_tokens(key, contexts, tokens, torch.int64)
    return _hash(_halves(key), contexts, tokens, 0, "int64")


def uniforms_by_row(
    keys: Sequence[Key], key_choice: Tensor, contexts: Tensor, tokens: Tensor
) -> Tensor:
    """As `uniforms`, with row i under `keys[key_choice[i]]`."""
    halves = torch.tensor(_halves(*keys), device=key_choice.device)[key_choice.long()]
    return to_uniform(_hash(halves, contexts, tokens, 8, "float32"))


def uniforms_by_stream(key: Key, contexts: Ids, tokens: Ids, streams: Ids) -> Floats:
    """[n, streams], the `uniforms` of [n, 1] tokens with each stream in turn behind the context."""
    if contexts.shape[1] != 4:
        every = with_streams(contexts.repeat(len(streams), 0), np.tile(streams, len(tokens)))
        return uniforms(key, every, tokens.repeat(len(streams), 0)).reshape(len(tokens), -1)
    out = np.empty((len(tokens), len(streams)), np.float32)
    [(k0, k1)] = _halves(key)
    _hash_by_stream(k0, k1, contexts, tokens, np.ascontiguousarray(streams), out)
    return to_uniform(out)  # type: ignore[arg-type,return-value]


def _halves(*keys: Key) -> list[tuple[int, int]]:
    """Each key's low and high 32 bits."""
    return [divmod(key.reveal(), 2**32)[::-1] for key in keys]


def _hash(
    halves: Tensor | list[tuple[int, int]], contexts: Array, tokens: Array, shift: int, dtype: str
) -> Array:
    """The words, shifted right and as this type."""
    if isinstance(tokens, Tensor):
        if not tokens.is_cpu:
            full = words_by_torch(torch.as_tensor(halves, device=tokens.device), contexts, tokens)
            return (full >> shift).to(getattr(torch, dtype))
        return torch.from_numpy(_hash(halves, contexts.numpy(), tokens.numpy(), shift, dtype))
    out = np.empty(tokens.shape, dtype)
    arrays = halves, contexts, tokens if tokens.strides[0] else tokens[:1]
    # One memory layout, so that one compiled version serves every caller.
    keys, contexts, tokens = (np.require(array, np.int64, ["C", "W"]) for array in arrays)
    is_one_a_row = len(keys) == 1 and tokens.shape == (len(contexts), 1)
    if is_one_a_row and contexts.shape[1] in (1, 4, 5):
        _hash_one_a_row(keys[0, 0], keys[0, 1], contexts, tokens.ravel(), shift, out.ravel())
    else:
        _hash_rows(keys, contexts, tokens, shift, out)
    return out


@compiled
def _hash_one_a_row(
    k0: int, k1: int, contexts: Ids, tokens: Ids, shift: int, out: np.ndarray
) -> None:
    """For detection. With the usual widths spelled out, the loops are vectorized across rows."""
    c = contexts.ravel()
    if contexts.shape[1] == 1:
        for row in range(len(out)):
            out[row] = word(absorb((c[row],), k0, k1), tokens[row], k0, k1) >> shift
    elif contexts.shape[1] == 4:
        for row in range(len(out)):
            state = absorb((c[4 * row], c[4 * row + 1], c[4 * row + 2], c[4 * row + 3]), k0, k1)
            out[row] = word(state, tokens[row], k0, k1) >> shift
    else:
        for row in range(len(out)):
            at = 5 * row
            state = absorb((c[at], c[at + 1], c[at + 2], c[at + 3], c[at + 4]), k0, k1)
            out[row] = word(state, tokens[row], k0, k1) >> shift


@compiled
def _hash_by_stream(
    k0: int, k1: int, contexts: Ids, tokens: Ids, streams: Ids, out: Floats
) -> None:
    """For the search among payloads. The compiler hashes each context once, outside the loop."""
    for row in range(len(out)):
        (c0, c1, c2, c3), token, values = contexts[row], tokens[row, 0], out[row]
        for at in range(len(streams)):
            values[at] = word(absorb((c0, c1, c2, c3, streams[at]), k0, k1), token, k0, k1) >> 8


@compiled
def _hash_rows(halves: Ids, contexts: Ids, tokens: Ids, shift: int, out: np.ndarray) -> None:
    """`halves` and `tokens` have a row for each context, or one row for all."""
    # Over the whole vocabulary, one hash serves four neighbouring tokens.
    is_vocabulary = len(tokens) == 1 and np.array_equal(tokens[0], np.arange(out.shape[1]))
    quads = out.shape[1] // 4 if is_vocabulary else 0
    for row in range(len(contexts)):
        k0, k1 = halves[min(row, len(halves) - 1)]
        state, values = absorb(contexts[row], k0, k1), out[row]
        for quad in range(quads):
            four = four_words(state, quad, k0, k1)
            for at in range(4):
                values[4 * quad + at] = four[at] >> shift
        rest, values = tokens[min(row, len(tokens) - 1), 4 * quads :], values[4 * quads :]
        for column in range(len(rest)):
            values[column] = word(state, rest[column], k0, k1) >> shift
