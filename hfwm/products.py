"""Faster matrix products, where torch's own are slow.

torch multiplies in float32 with MKL, which on AMD processors takes twice as long as the oneDNN
that torch also holds. Those products are most of a forward pass.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

SMALLEST_WEIGHT = 2**16  # below this, the trip to oneDNN's tensors and back costs more


def fast_products(model: Any) -> AbstractContextManager[Any]:
    """A context for forward passes. It holds for this thread only, and changes no model."""
    # An encoder may be any object with `encode`.
    weight = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    pays = weight is not None and _is_plain(weight) and not torch.is_autocast_enabled("cpu")
    return OneDnnProducts() if pays and _is_mkl_on_amd() else nullcontext()


class OneDnnProducts(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # `types` lists tensor subclasses, such as quantized weights, which have their own products.
        if function is linear and len(args) == 3 and not types and _pays(args[1]):
            inputs, weight, bias = args
            outputs = linear(inputs.to_mkldnn(), weight).to_dense()
            return outputs if bias is None else outputs.add_(bias)
        return function(*args, **kwargs) if kwargs else function(*args)


def _pays(weight: Tensor) -> bool:
    is_large = weight.numel() >= SMALLEST_WEIGHT
    return is_large and _is_plain(weight) and not torch.compiler.is_compiling()


def _is_plain(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.layout == torch.strided


@cache
def _is_mkl_on_amd() -> bool:
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return has_both and "AMD" in capabilities().get("cpu_name", "")
