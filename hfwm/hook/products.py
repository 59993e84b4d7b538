"""A faster order for the matrix products of a few rows, where torch's own is slow.

On AMD processors MKL takes up to twice as long over `rows @ weight.T` as over `weight @ rows.T`,
and that product is most of a decoding step.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

FEW_ROWS = range(2, 17)  # with more, turning the result back costs what was saved


def fast_products(model: Any, rows: int) -> AbstractContextManager[Any]:
    """A context for one forward pass. It holds for this thread only, and changes no model."""
    pays = rows in FEW_ROWS and _is_mkl_on_amd()
    if pays and model.device.type == "cpu" and model.dtype == torch.float32:
        return WeightsFirst()
    return nullcontext()


class WeightsFirst(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # `types` lists tensor subclasses, such as quantized weights, which have their own products.
        if function is linear and len(args) == 3 and not types:
            return _weights_first(*args)
        return function(*args, **kwargs) if kwargs else function(*args)


def _weights_first(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) not in FEW_ROWS:
        return linear(inputs, weight, bias)
    outputs = torch.mm(weight, rows.T).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)


@cache
def _is_mkl_on_amd() -> bool:
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)
    has_mkl = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    return has_mkl and "AMD" in capabilities().get("cpu_name", "")
