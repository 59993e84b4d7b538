"""The array types of the whole package, and the compiler for loops over them."""

from collections.abc import Callable
from typing import TypeVar

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

type Ids = NDArray[np.int64]
type Floats = NDArray[np.floating]
type Bools = NDArray[np.bool_]
type Codes = NDArray[np.uint8]
# Marking works on tensors and detection on NumPy arrays. A rule that both need takes either.
Array = TypeVar("Array", Tensor, np.ndarray)


def compiled[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a loop with Numba on first use, and keep it on disk if some folder is writable."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # a read-only install and no home folder, as in many containers
        return numba.njit(function, nogil=True, error_model="numpy")
