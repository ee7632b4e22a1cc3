"""NumPy arrays in nnbench's element types."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnbench.tensors.types import FLOATS, ML_DTYPES, TYPES

Array = NDArray[Any]
Arrays = dict[str, Array]
EMPTY_C_ARRAY: Any = ctypes.c_char * 0  # it can be laid over any buffer, even an empty one

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes if name in ML_DTYPES else np, facts.numpy_name)) for name, facts in TYPES.items()
}
FOREIGN_DTYPES = [DTYPES[name] for name in ML_DTYPES]  # files and other libraries do not know these


def convert(values: ArrayLike, type: str) -> Array:
    """Round to nearest even. Integer types saturate, and take NaN as 0. No copy is made if the type is right.

    A float overflows to infinity, or in f8_e4m3 to NaN.
    """
    array = np.asarray(values)
    return array if array.dtype == DTYPES[type] else cast(array, type)


@np.errstate(over="ignore", invalid="ignore")
def cast(array: Array, type: str) -> Array:
    if type in FLOATS:
        return array.astype(DTYPES[type])
    wide = array.astype(np.float64)
    if array.dtype.kind not in "iu":
        wide[np.isnan(wide)] = 0
        np.rint(wide, out=wide)
    wide.clip(float(TYPES[type].least), float(TYPES[type].greatest), out=wide)
    return wide.astype(DTYPES[type])


def location_of(array: Array) -> int:
    """Return the address of a contiguous, writable array, three times as quickly as `array.ctypes.data`."""
    return ctypes.addressof(EMPTY_C_ARRAY.from_buffer(array))
