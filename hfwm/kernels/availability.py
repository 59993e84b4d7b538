"""Whether a tensor goes to the Triton kernels, or to plain torch. See docs/gpu.md."""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

OLDEST_TRITON = "3.6"


def can_use_triton(tensor: Tensor) -> bool:
    """Whether the tensor is on a card where the kernels compile and agree with the CPU."""
    return tensor.is_cuda and not tensor.requires_grad and _kernels_work(tensor.device)


@cache
def _kernels_work(device: torch.device) -> bool:
    # AMD's cards pass for CUDA. The kernels have run neither on one nor on an older Triton.
    if torch.version.hip or not find_spec("triton"):
        return False
    if TorchVersion(import_module("triton").__version__) < OLDEST_TRITON:
        return False
    try:
        from hfwm.kernels.first_use import check  # imports Triton, which is optional

        check(device)
    except Exception as error:  # no C compiler, no headers, a card too old: each fails its own way
        warnings.warn(
            f"hfwm's GPU kernels cannot run here, so marking takes a slower path. {error!r}",
            stacklevel=2,
        )
        return False
    return True
