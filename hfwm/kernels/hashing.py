"""The hash and the race on CUDA. The arithmetic is rounds.py's, and the noise is the scheme's.

Keys are run-time arguments of one fixed type, so no bit of one shapes what Triton caches on disk.
"""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from hfwm.kernels import rounds
from hfwm.kernels.launching import Value, by_rows, compile_for_gpu, launch, program_row
from hfwm.keys import Key

absorb, four_words, pick, word, to_uniform = map(
    compile_for_gpu, (rounds.absorb, rounds.four_words, rounds.pick, rounds.word, rounds.to_uniform)
)
NARROW, WIDE = 1024, 4096
VARYING = ["key", "other_key", "contexts", "context_step"]


@triton.jit
def _seed(contexts: Value, key: Value, WIDTH: constexpr) -> Value:
    k0, k1 = key.to(tl.int64) & 0xFFFFFFFF, (key.to(tl.uint64) >> 32).to(tl.int64)
    context: Value = ()
    for at in tl.static_range(WIDTH):
        context += (tl.load(contexts + at).to(tl.int64),)
    return absorb(context, k0, k1), k0, k1


@triton.jit
def _block(seed: Value, tokens: Value, size: Value, BLOCK: constexpr) -> Value:
    """This program's [BLOCK / 4, 4] columns of its row, and their words."""
    state, k0, k1 = seed
    quads = tl.program_id(1) * (BLOCK // 4) + tl.arange(0, BLOCK // 4)[:, None]
    columns = 4 * quads + tl.arange(0, 4)[None, :]
    ids = tl.load(tokens + columns, columns < size, columns).to(tl.int64)
    if tl.max((ids != columns).to(tl.int32)) == 0:  # the whole vocabulary: four tokens a hash
        words = pick(four_words(state, quads.to(tl.int64), k0, k1), columns.to(tl.int64))
    else:
        words = word(state, ids, k0, k1)
    return columns, words.to(tl.uint32)


@triton.jit
def _uniform(words: Value) -> Value:
    return to_uniform((words >> 8).to(tl.float32))


@triton.jit(do_not_specialize=VARYING)
def _hash(
    out: Value, key: tl.uint64, contexts: Value, context_step: Value, tokens: Value,
    token_step: Value, size: Value, WIDTH: constexpr, BLOCK: constexpr, ONE_A_ROW: constexpr,
) -> None:  # fmt: skip
    if ONE_A_ROW:  # a block of rows, the last of which stands in for those past the end
        places = tl.minimum(program_row() * BLOCK + tl.arange(0, BLOCK), size - 1)
        state, k0, k1 = _seed(contexts + places * context_step, key, WIDTH)
        ids = tl.load(tokens + places * token_step).to(tl.int64)
        words, inside = word(state, ids, k0, k1), places < size
    else:
        seed = _seed(contexts + program_row() * context_step, key, WIDTH)
        columns, words = _block(seed, tokens + program_row() * token_step, size, BLOCK)
        places, inside = program_row() * size + columns, columns < size
    tl.store(out + places, words if out.dtype.element_ty.is_int() else _uniform(words), inside)


def hash_tokens(key: Key, contexts: Tensor, tokens: Tensor, dtype: torch.dtype) -> Tensor:
    """`philox.words` for int64, and `philox.uniforms` for float32."""
    (rows, size), out = tokens.shape, tokens.new_empty(tokens.shape, dtype=dtype)
    block = NARROW if size <= WIDE else WIDE
    grid = (-(-rows // block),) if size == 1 else (rows, -(-size // block))
    arguments = key.reveal(), *by_rows(contexts), *by_rows(tokens), rows if size == 1 else size
    return launch(_hash, grid, out, *arguments, contexts.shape[1], block, size == 1, warps=8)


@triton.jit(do_not_specialize=VARYING)
def _race(
    out: Value, leads: Value, leaders: Value, key: tl.uint64, other_key: tl.uint64,
    key_choice: Value, contexts: Value, context_step: Value, tokens: Value, token_step: Value,
    logits: Value, logit_step: Value, size: Value, NOISE: constexpr, WIDTH: constexpr,
    BLOCK: constexpr,
) -> None:  # fmt: skip
    row = program_row()
    if key_choice is not None:
        key = tl.where(tl.load(key_choice + row) != 0, other_key, key)
    seed = _seed(contexts + row * context_step, key, WIDTH)
    columns, words = _block(seed, tokens + row * token_step, size, BLOCK)
    values = tl.load(logits + row * logit_step + columns, columns < size, -float("inf"))
    # NaN wins, as in torch, so that a broken model fails its draw.
    scores = tl.where(values == values, NOISE(_uniform(words)) + values, float("inf"))
    lead = tl.max(scores)
    leader = tl.min(tl.where(scores == lead, columns, size))
    if leads is None:  # this block is the whole row
        values = tl.where(columns == leader, values, -float("inf"))
        tl.store(out + row * size + columns, values, columns < size)
    else:
        tl.store(out + row * size + columns, -float("inf"), columns < size)
        tl.store(leads + row * tl.num_programs(1) + tl.program_id(1), lead)
        tl.store(leaders + row * tl.num_programs(1) + tl.program_id(1), leader)


def race(
    noise: Callable[[Tensor], Tensor], keys: Sequence[Key], key_choice: Tensor | None,
    contexts: Tensor, tokens: Tensor, logits: Tensor,
) -> Tensor:  # fmt: skip
    """`hfwm.schemes.race.race` in one pass over the candidates."""
    (rows, size), leads, leaders = logits.shape, None, None
    block = NARROW if size <= NARROW else WIDE
    grid = rows, -(-size // block)
    if grid[1] > 1:
        leads, leaders = logits.new_empty(grid).float(), logits.new_empty(grid, dtype=torch.long)
    out = launch(
        _race, grid, logits.new_empty(logits.shape), leads, leaders, keys[0].reveal(),
        keys[-1].reveal(), key_choice, *by_rows(contexts), *by_rows(tokens), *by_rows(logits), size,
        compile_for_gpu(noise), contexts.shape[1], block, warps=8,
    )  # fmt: skip
    if leads is not None and leaders is not None:
        winner = leaders.gather(1, leads.argmax(1, keepdim=True))
        out.scatter_(1, winner, logits.gather(1, winner))
    return out


@triton.jit
def _each_row(
    out: Value,
    probs: Value,
    words: Value,
    size: Value,
    RULE: constexpr,
    SETTING: constexpr,
    BLOCK: constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)[None, :]
    places, inside = program_row() * size + columns, columns < size
    result = RULE(tl.load(probs + places, inside, 0), tl.load(words + places, inside, 0), SETTING)
    tl.store(out + places, result, inside)


def each_row(
    rule: Callable[[Tensor, Tensor, int], Tensor], probs: Tensor, words: Tensor, setting: int
) -> Tensor:
    """`rule(probs, words, setting)` in one launch, where a row fits in a program's registers."""
    rows, size = probs.shape
    if size > WIDE:
        return rule(probs, words, setting)
    inputs = probs.contiguous(), words.contiguous(), size, compile_for_gpu(rule), setting
    block = NARROW if size <= NARROW else WIDE
    return launch(_each_row, (rows,), probs.new_empty(probs.shape), *inputs, block, warps=8)
