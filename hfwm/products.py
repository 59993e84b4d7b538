"""Faster matrix products, where torch's own are slow. They are most of a forward pass.

torch multiplies in float32 with MKL, which on AMD processors takes up to twice as long as it need.
With AVX-512 the cure is oneDNN, which torch also holds. Without, it is to put the weight first.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

Product = Callable[[Tensor, Tensor], Tensor]

SMALLEST_WEIGHT = 2**16  # below this, the detour costs more than it saves
FEW_ROWS = range(2, 129)  # with more, turning the result back does too


def fast_products(model: Any) -> AbstractContextManager[Any]:
    """A context for forward passes. It holds for this thread only, and changes no model."""
    # An encoder may be any object with `encode`.
    weight = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    pays = weight is not None and _is_plain(weight) and not torch.is_autocast_enabled("cpu")
    product = faster_product()
    return Multiplying(product) if pays and product else nullcontext()


@cache
def faster_product() -> Product | None:
    cpu: Any = getattr(torch.cpu, "get_capabilities", dict)()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if not has_both or "AMD" not in cpu.get("cpu_name", ""):
        return None
    return by_onednn if cpu.get("avx512_f") else weight_first


def by_onednn(inputs: Tensor, weight: Tensor) -> Tensor:
    return linear(inputs.to_mkldnn(), weight).to_dense()


def weight_first(inputs: Tensor, weight: Tensor) -> Tensor:
    if inputs.shape[:-1].numel() not in FEW_ROWS:
        return linear(inputs, weight)
    return torch.mm(weight, inputs.flatten(0, -2).T).T.contiguous().view(*inputs.shape[:-1], -1)


class Multiplying(TorchFunctionMode):
    def __init__(self, product: Product) -> None:
        self.product = product

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # `types` lists tensor subclasses, such as quantized weights, which have their own products.
        if function is linear and len(args) == 3 and not types and _pays(args[1]):
            inputs, weight, bias = args
            outputs = self.product(inputs, weight)
            return outputs if bias is None else outputs.add_(bias)
        return function(*args, **kwargs) if kwargs else function(*args)


def _pays(weight: Tensor) -> bool:
    is_large = weight.numel() >= SMALLEST_WEIGHT
    return is_large and _is_plain(weight) and not torch.compiler.is_compiling()


def _is_plain(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.layout == torch.strided
