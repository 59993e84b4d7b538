"""The array types of the whole package, and the compiler for loops over them."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Ids: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating]
Bools: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.uint8]
# Marking works on tensors and detection on NumPy arrays. A rule that both need takes either.
Array = TypeVar("Array", Tensor, np.ndarray)

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile a loop with Numba on first use, and keep it on disk if some folder is writable."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # a read-only install and no home folder, as in many containers
        return numba.njit(function, nogil=True, error_model="numpy")
