"""Faster matrix products on AMD processors, where they are most of a forward pass.

torch multiplies in float32 with MKL, which takes up to twice as long there as it need. With
AVX-512 the cure is oneDNN, which torch also holds. Without, it is to put the weight first.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

# (inputs, weight) -> inputs @ weight.T
Product = Callable[[Tensor, Tensor], Tensor]

# For a weight with fewer numbers than this, the detour costs more than it saves.
SMALLEST_WEIGHT = 2**16
# Above 128 rows the transpose costs more than it saves.
FEW_ROWS = range(2, 129)


def fast_products(model: torch.nn.Module) -> AbstractContextManager[object]:
    """Speed up the linear layers that run in this context and thread. No model is changed."""
    weight, product = next(model.parameters(), None), faster_product()
    is_suited = weight is not None and _is_plain(weight) and not torch.is_autocast_enabled("cpu")
    return ReplaceLinear(product) if is_suited and product else nullcontext()


@cache
def faster_product() -> Product | None:
    """The product that beats torch's default on this processor, if one does."""
    cpu: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if not has_both or "AMD" not in cpu.get("cpu_name", ""):
        return None
    return by_onednn if cpu.get("avx512_f") else weight_first


def by_onednn(inputs: Tensor, weight: Tensor) -> Tensor:
    """Multiply with oneDNN in place of MKL."""
    return linear(inputs.to_mkldnn(), weight).to_dense()


def weight_first(inputs: Tensor, weight: Tensor) -> Tensor:
    """Multiply the transposes, and transpose the result."""
    if inputs.shape[:-1].numel() not in FEW_ROWS:
        return linear(inputs, weight)
    return torch.mm(weight, inputs.flatten(0, -2).T).T.contiguous().view(*inputs.shape[:-1], -1)


class ReplaceLinear(TorchFunctionMode):
    """Sends each large `linear` call to another product."""

    def __init__(self, product: Product) -> None:
        self.product = product

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        # `types` lists tensor subclasses, such as quantized weights, which have their own products.
        if function is linear and len(args) == 3 and not types and _is_worth_it(args[1]):
            inputs, weight, bias = args
            outputs = self.product(inputs, weight)
            return outputs if bias is None else outputs.add_(bias)
        return function(*args, **kwargs) if kwargs else function(*args)


def _is_worth_it(weight: Tensor) -> bool:
    is_large = weight.numel() >= SMALLEST_WEIGHT
    return is_large and _is_plain(weight) and not torch.compiler.is_compiling()


def _is_plain(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.layout == torch.strided
