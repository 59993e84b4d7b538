"""The filters and the repeat check on CUDA, each in one launch and with no wait for the host.

Every filter comes down to a floor under a row's logits. One program a row shortlists the tokens
that could be above it, and finds it among them by bisection.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from hfwm.kernels.launching import Value, by_rows, launch, program_row

# The host cannot ask how many tokens tie at the top-k cut, so it leaves room for this many.
MAX_SURVIVORS = 1024
BLOCK, WARPS = constexpr(4096), 16
INF, LOWEST = constexpr(math.inf), constexpr(torch.finfo(torch.float32).min)


@triton.jit
def _load(logits: Value, at: Value, n: Value, scale: Value) -> Value:
    """NaN becomes +inf, which passes every cut and fails the draw as NaN does."""
    values = tl.load(logits + at, at < n, -INF).to(tl.float32) * scale
    return tl.where(values == values, values, INF)


@triton.jit
def _split(
    logits: Value, n: Value, scale: Value, pivot: Value, top: Value, BY_MASS: constexpr
) -> tuple[Value, Value, Value]:
    """The count or mass from `pivot` up, and the nearest logit on each side of it."""
    weight = tl.zeros([BLOCK], tl.float32)
    above, below = weight + INF, weight - INF
    for start in range(0, n, BLOCK):
        values = _load(logits, start + tl.arange(0, BLOCK), n, scale)
        weight += tl.where(values >= pivot, tl.exp(values - top) if BY_MASS else 1.0, 0.0)
        above = tl.minimum(above, tl.where(values >= pivot, values, INF))
        below = tl.maximum(below, tl.where(values >= pivot, -INF, values))
    return tl.sum(weight), tl.min(above), tl.max(below)


@triton.jit
def _floor(
    logits: Value, n: Value, low: Value, top: Value, need: Value, BY_MASS: constexpr
) -> Value:
    """The highest floor from `low` up that leaves a count or mass of at least `need`."""
    high = top
    while low < high:
        middle = low * 0.5 + high * 0.5
        pivot = tl.where(middle > low, middle, high)
        weight, above, below = _split(logits, n, 1.0, pivot, top, BY_MASS)
        low, high = tl.where(weight >= need, above, low), tl.where(weight >= need, high, below)
    return low


@triton.jit(do_not_specialize=["top_k"])
def _filter(
    out: Value, out_tokens: Value, listed: Value, listed_tokens: Value, scores: Value,
    score_step: Value, size: Value, list_step: Value, width: Value, scale: Value, top_k: Value,
    top_p: Value, log_min_p: Value,
) -> None:  # fmt: skip
    row, lanes = program_row(), tl.arange(0, BLOCK)
    scores, out = scores + row * score_step, out + row * width
    listed, listed_tokens = listed + row * list_step, listed_tokens + row * list_step

    maxima = tl.full([BLOCK], -INF, tl.float32)
    for start in range(0, size, BLOCK):
        maxima = tl.maximum(maxima, _load(scores, start + lanes, size, scale))
    top, floor = tl.max(maxima), tl.full([], LOWEST, tl.float32)
    mass, n = tl.zeros_like(top), 0
    if top_k > 0:  # the k-th logit is no lower than the k-th of the lanes' maxima
        tl.store(listed + lanes, maxima)
        tl.debug_barrier()
        floor = _floor(listed, BLOCK, floor, top, top_k, False)
    elif top_p < 1:  # tokens under this floor hold less than 1 - top_p, even all together
        mass = _split(scores, size, scale, floor, top, True)[0]
        floor = tl.maximum(floor, top + tl.minimum(tl.log((1 - top_p) * mass / size) - 0.01, 0.0))

    if (top_k > 0) | (top_p < 1):
        for start in range(0, size, BLOCK):
            values = _load(scores, start + lanes, size, scale)
            kept = (values >= floor).to(tl.int32)
            places = n + tl.cumsum(kept, 0) - 1
            tl.store(listed + places, values, kept == 1)
            tl.store(listed_tokens + places, start + lanes, kept == 1)
            n += tl.sum(kept)
        tl.debug_barrier()
    if top_k > 0:
        floor = _floor(listed, n, floor, top, top_k, False)
        mass = _split(listed, n, 1.0, floor, top, True)[0]
    if top_p < 1:
        floor = _floor(listed, n, floor, top, top_p * mass, True)
    floor = tl.maximum(floor, top + log_min_p)

    if out_tokens is None:
        for start in range(0, size, BLOCK):
            values = _load(scores, start + lanes, size, scale)
            values = tl.where(values >= floor, values, -INF)
            tl.store(out + start + lanes, values, start + lanes < size)
    else:
        _pack(out, out_tokens + row * width, width, listed, listed_tokens, n, floor)


@triton.jit
def _pack(
    out: Value, out_tokens: Value, width: Value, listed: Value, listed_tokens: Value, n: Value,
    floor: Value,
) -> None:  # fmt: skip
    """Copy the survivors in order, with as many of those on the floor as there is room for."""
    lanes, room, filled = tl.arange(0, BLOCK), width + 0, 0
    for start in range(0, n, BLOCK):
        room -= tl.sum((_load(listed, start + lanes, n, 1.0) > floor).to(tl.int32))
    for start in range(0, n, BLOCK):
        values = _load(listed, start + lanes, n, 1.0)
        tied = (values == floor).to(tl.int32)
        kept = ((values > floor) | ((tied == 1) & (tl.cumsum(tied, 0) <= room))).to(tl.int32)
        places = filled + tl.cumsum(kept, 0) - 1
        tl.store(out + places, values, kept == 1)
        tl.store(out_tokens + places, tl.load(listed_tokens + start + lanes, kept == 1), kept == 1)
        room, filled = room - tl.sum(tied), filled + tl.sum(kept)
    for start in range(filled, width, BLOCK):
        tl.store(out + start + lanes, -INF, start + lanes < width)
        tl.store(out_tokens + start + lanes, 0, start + lanes < width)


def survivors(
    scores: Tensor, temperature: float, top_k: int, top_p: float, min_p: float
) -> tuple[Tensor | None, Tensor]:
    """The tokens and logits that are left. Without top-k the rows stay whole, and need no ids."""
    rows, size = scores.shape
    width, step = (
        min(size, max(MAX_SURVIVORS, 2 * top_k)) if top_k else size,
        max(size, BLOCK.value),
    )
    tokens = scores.new_empty(rows, width, dtype=torch.long) if width < size else None
    logits = scores.new_empty(rows, width, dtype=torch.float32)
    listed = logits.new_empty(rows, step), logits.new_empty(rows, step, dtype=torch.int32)
    settings = 1 / temperature, top_k, float(top_p), math.log(min_p) if min_p else -math.inf
    arguments = tokens, *listed, *by_rows(scores), size, step, width, *settings
    return tokens, launch(_filter, (rows,), logits, *arguments, warps=WARPS)


@triton.jit(do_not_specialize=["answers", "answer_step", "length"])
def _restore(
    out: Value, logits: Value, logit_step: Value, size: Value, answers: Value, answer_step: Value,
    length: Value, WIDTH: constexpr,
) -> None:  # fmt: skip
    row, lanes, earlier = program_row(), tl.arange(0, BLOCK), length - WIDTH
    answers, repeats = answers + row * answer_step, 0
    for start in range(0, earlier, BLOCK):
        same = start + lanes < earlier
        for at in range(WIDTH):
            same &= tl.load(answers + start + lanes + at, same) == tl.load(answers + earlier + at)
        repeats += tl.sum(same.to(tl.int32))
    if repeats > 0:
        for start in range(0, size, BLOCK):
            unmarked = tl.load(logits + row * logit_step + start + lanes, start + lanes < size)
            tl.store(out + row * size + start + lanes, unmarked, start + lanes < size)


def restore_repeats(answers: Tensor, context_width: int, logits: Tensor, marked: Tensor) -> Tensor:
    """Put the unmarked logits back in the rows whose answer has had its last context before."""
    arguments = *by_rows(logits), logits.shape[1], *by_rows(answers), answers.shape[1]
    grid = (len(logits),)
    return launch(_restore, grid, marked.contiguous(), *arguments, context_width, warps=WARPS)
