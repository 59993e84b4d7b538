"""Compiles for the GPU the very functions that the CPU runs, and launches kernels."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

# In a kernel, whatever is known only at run time: a block, a scalar or a pointer.
Value: TypeAlias = tl.tensor  # noqa: UP040 (Triton cannot read a `type` statement)


@cache
def compile_for_gpu(function: Callable[..., object]) -> triton.JITFunction:
    """Compile a function, and those that it calls, if it uses only what torch and Triton share."""
    scope = {"__name__": function.__module__, "torch": tl, "tl": tl, "Tensor": Value, "Word": Value}
    if not triton.knobs.runtime.interpret:
        scope["range"] = tl.static_range
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType):
            scope[name] = compile_for_gpu(value)
        elif isinstance(value, int):
            scope[name] = tl.constexpr(value)
    return triton.jit(FunctionType(function.__code__, scope))


def launch(
    kernel: triton.JITFunction, grid: tuple[int, ...], out: Tensor, *arguments: object, warps: int
) -> Tensor:
    """Run on the card that holds `out`, which need not be the current one."""
    with torch.cuda.device(out.get_device()):
        kernel[grid](out, *arguments, num_warps=warps, enable_fp_fusion=False)
    return out


def by_rows(matrix: Tensor) -> tuple[Tensor, int]:
    """The matrix with each row in one piece, and how far apart the rows are."""
    matrix = matrix if matrix.stride(1) == 1 else matrix.contiguous()
    return matrix, matrix.stride(0)


@triton.jit
def program_row() -> Value:
    """The row of the batch that the running program works on."""
    return tl.program_id(0).to(tl.int64)
