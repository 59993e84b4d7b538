"""Whether a tensor goes to the Triton kernels, or to plain torch. See docs/gpu.md."""

import warnings
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor


def serves(tensor: Tensor) -> bool:
    return tensor.is_cuda and not tensor.requires_grad and _kernels_work(tensor.device)


@cache
def kernels(package: str = "prf") -> Any:
    """That package's kernels. Importing them imports Triton, so it waits for the first use."""
    return import_module(f"hfwm.{package}.kernels")


@cache
def _kernels_work(device: torch.device) -> bool:
    if torch.version.hip:  # AMD's cards pass for CUDA, and the kernels have never run on one
        return False
    try:
        kernels().check(device)
    except Exception as error:  # no Triton, no C compiler, a card too old: each fails its own way
        warnings.warn(
            f"hfwm's GPU kernels cannot run here, so marking takes a slower path. {error!r}",
            stacklevel=2,
        )
        return False
    return True
