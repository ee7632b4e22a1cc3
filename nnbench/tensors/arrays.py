"""NumPy arrays in nnbench's element types."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnbench.tensors.types import FLOATS, TYPES

Array = NDArray[Any]
Arrays = dict[str, Array]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bf16" else facts.numpy_name) for name, facts in TYPES.items()
}


def convert(values: ArrayLike, type: str) -> Array:
    """Round to nearest even. Integer types saturate, and take NaN as 0. No copy is made if the type is right."""
    array, dtype = np.asarray(values), DTYPES[type]
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        if type in FLOATS:
            return array.astype(dtype)
        wide = array.astype(np.float64)
        wide[np.isnan(wide)] = 0
        return np.clip(np.rint(wide, out=wide), TYPES[type].least, TYPES[type].greatest, out=wide).astype(dtype)
