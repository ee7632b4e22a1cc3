"""--impl=file: outputs that were computed elsewhere, and stored in the loaded file."""

from nnbench.drivers.base import Problem
from nnbench.errors import Unsupported
from nnbench.tensors.arrays import Array, Arrays, convert
from nnbench.tensors.files import is_untouched_dump, read_array, read_headers
from nnbench.tensors.types import FLOATS


class BadOutputs(Exception):
    """The test fails before any comparison. The message is its reason, and starts with the kind."""

    def __init__(self, kind: str, cause: str) -> None:
        super().__init__(f"{kind}: {cause}")
        self.kind = kind


def stored_outputs(problem: Problem, load: str | None) -> Arrays:
    """Every output of the problem. Raises BadOutputs, or Unsupported if no file is loaded."""
    if not load:
        raise Unsupported("--impl=file needs --load")
    held = read_headers(load)
    absent = [name for name in problem.outputs if name not in held]
    if absent:
        raise BadOutputs("no output", f"the file lacks {', '.join(absent)}, which the problem has among its outputs")
    if is_untouched_dump(load):
        raise BadOutputs("no output", "the file is as --dump wrote it; put your kernel's outputs into it")
    return {name: read_output(load, name, spec.type) for name, spec in problem.outputs.items()}


def read_output(path: str, name: str, type: str) -> Array:
    """Saturating or rounding an integer result is the kernel's job, so it is not done for it."""
    held = read_array(path, name)
    stored = convert(held, type).copy()
    if type not in FLOATS:
        strays = held[stored != held]
        if strays.size:
            cause = f"{strays.size} elements of {name}, such as {strays[0]}, are no values of {type}"
            raise BadOutputs("mismatch", cause)
    return stored
