"""Where a library's plain cast is not nnbench's conversion."""

from nnbench.tensors.types import FLOATS, TYPES


def needs_saturation(source: str, target: str) -> bool:
    """Tell whether the conversion has to round or to saturate, which a cast to an integer does not."""
    fits = TYPES[target].least <= TYPES[source].least and TYPES[source].greatest <= TYPES[target].greatest
    return target not in FLOATS and (source in FLOATS or not fits)
