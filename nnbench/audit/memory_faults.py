"""The faults of memory and state that any primitive can have."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnbench.audit.planted import Kernel, Tamper, filled
from nnbench.drivers.base import Problem
from nnbench.drivers.faults import Rule, always
from nnbench.tensors.arrays import Array
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.tensor import GUARD, Tensor
from nnbench.tensors.types import FLOATS, TYPES

FAR = 1000  # elements, which a guard covers in every type but f64
HIGH_BIT = 0x40  # of an element's last byte: in the exponent of a float, and near the top of an integer
OFFSET_LIMIT = 1 << 15


class MemoryFault(NamedTuple):
    """It applies to a problem that has an output, if `when` holds."""

    kind: str
    name: str
    call: Tamper
    when: Rule = always


def around(tensor: Tensor) -> Array:
    """Return the stored elements with the guards, which is what a pointer reaches."""
    return tensor.raw.view(tensor.dtype)


def stored_at(tensor: Tensor, place: int) -> int:
    """Return the index in `around` of a stored element, or of one beyond either end."""
    return GUARD // tensor.dtype.itemsize + place


def leaving(where: Callable[[int], int | slice], output: int = 0) -> Tamper:
    """Leave some logical elements of an output as they were."""

    def call(kernel: Kernel) -> None:
        tensor = kernel.tensors[kernel.library.outputs[output]]
        before = tensor.read().reshape(-1)
        kernel.run()
        values = tensor.read()
        values.reshape(-1)[where(before.size)] = before[where(before.size)]
        tensor.write(values)

    return call


def leaving_zeros(kernel: Kernel) -> None:
    before = kernel.target.read()
    kernel.run()
    kernel.target.write(np.where(kernel.target.read() == 0, before, kernel.target.read()))


def writing(tensor: Callable[[Kernel], Tensor], place: Callable[[int], int], value: int = 0) -> Tamper:
    def call(kernel: Kernel) -> None:
        kernel.run()
        around(tensor(kernel))[stored_at(tensor(kernel), place(tensor(kernel).data.size))] = value

    return call


def overrunning_copy(kernel: Kernel) -> None:
    kernel.run()
    kernel.target.raw[-GUARD] = kernel.source.raw[-GUARD]


def flip(tensor: Tensor, place: int) -> None:
    """Flip a high bit of one logical element."""
    address = tensor.layout.address(tuple(map(int, np.unravel_index(place, tensor.dims))))
    tensor.raw[GUARD + (address + 1) * tensor.dtype.itemsize - 1] ^= HIGH_BIT


def modifying(role: str) -> Tamper:
    def call(kernel: Kernel) -> None:
        kernel.run()
        flip(kernel.tensors[filled(kernel.problem.tensors, role)[-1]], 0)

    return call


def corrupting(when: Callable[[Kernel], bool]) -> Tamper:
    def call(kernel: Kernel) -> None:
        kernel.run()
        if when(kernel):
            flip(kernel.target, kernel.rng.randrange(math.prod(kernel.target.dims)))

    return call


def only_once(tamper: Tamper) -> Tamper:
    return lambda kernel: tamper(kernel) if kernel.calls == 7 else kernel.run()


def reading_beyond(place: Callable[[int], int]) -> Tamper:
    """Use a stray element as a masked load does that multiplies by 0."""

    def call(kernel: Kernel) -> None:
        kernel.run()
        stray = float(around(kernel.source)[stored_at(kernel.source, place(kernel.source.data.size))])
        kernel.target.write(kernel.target.read().astype(np.float64) + 0 * stray)

    return call


def outside(kernel: Kernel, padding: bool) -> Array:
    """Return the addresses of the target's padding, or of its border."""
    marks = Tensor(kernel.problem.outputs[kernel.library.outputs[0]]._replace(type="s8"))
    # A write makes the elements 1 and the padding 0, and leaves the border at 2.
    marks.data.fill(2)
    marks.write(np.ones(marks.dims, np.int8))
    return np.flatnonzero(marks.data == (0 if padding else 2))


def leaving_padding(kernel: Kernel) -> None:
    places = outside(kernel, padding=True)
    before = kernel.target.data[places]
    kernel.run()
    kernel.target.data[places] = before


def writing_outside(padding: bool, value: int) -> Tamper:
    def call(kernel: Kernel) -> None:
        kernel.run()
        kernel.target.data[outside(kernel, padding)[-1]] = value

    return call


def writing_plainly(kernel: Kernel) -> None:
    kernel.run()
    values = kernel.target.read().reshape(-1)
    kernel.target.data[: values.size] = values


def wrapping_offsets(kernel: Kernel) -> None:
    """Model 32-bit offsets, at a size that is quick to check."""
    before = kernel.target.data.copy()
    kernel.run()
    kernel.target.data[OFFSET_LIMIT:] = before[OFFSET_LIMIT:]


def accumulating(kernel: Kernel) -> None:
    before = kernel.target.read().astype(np.float64)
    kernel.run()
    kernel.target.write(kernel.target.read() + before)


def one_call_late(kernel: Kernel) -> None:
    earlier = kernel.previous_inputs
    kernel.previous_inputs = kernel.read()
    kernel.run(earlier)


def last_input_stale(kernel: Kernel) -> None:
    name = filled(kernel.problem.tensors, "input")[-1]
    kernel.run({name: kernel.first_inputs[name]})


def weights_stale(kernel: Kernel) -> None:
    weights = {name: kernel.first_inputs[name] for name in filled(kernel.problem.tensors, "fixed")}
    kernel.run(kernel.library.packed.setdefault(kernel.problem, weights))


def main_output(problem: Problem) -> TensorSpec:
    return problem.outputs[filled(problem.tensors, "output")[0]]


def has_input(problem: Problem) -> bool:
    return bool(filled(problem.tensors, "input"))


def follows_input(problem: Problem) -> bool:
    return has_input(problem) and not problem.trivial


def has_weights(problem: Problem) -> bool:
    return bool(filled(problem.tensors, "fixed"))


def is_padded(problem: Problem) -> bool:
    return main_output(problem).layout.padded_dims != main_output(problem).dims


def has_padding_to_write(problem: Problem) -> bool:
    """The padding of an updated output is 0 already."""
    return is_padded(problem) and not main_output(problem).is_updated


def is_permuted(problem: Problem) -> bool:
    layout = main_output(problem).layout
    stored = [term for term in layout.terms if term.extent > 1]
    logical = [term for term in layout.logical_terms if term.extent > 1]
    return stored != logical and not is_padded(problem) and follows_input(problem)


def is_float(problem: Problem) -> bool:
    if not has_input(problem):
        return False
    source = problem.inputs[filled(problem.tensors, "input")[0]]
    return source.type in FLOATS and main_output(problem).type in FLOATS


MEMORY_FAULTS = [
    MemoryFault("UNWRITTEN", "nothing is written", lambda k: None),
    MemoryFault("UNWRITTEN", "the first element is not written", leaving(lambda n: 0)),
    MemoryFault("UNWRITTEN", "one element in the middle is not written", leaving(lambda n: n * 3 // 7)),
    MemoryFault("UNWRITTEN", "the last output's last element is not written", leaving(lambda n: n - 1, -1)),
    MemoryFault(
        "UNWRITTEN",
        "zeros are taken as already there",
        leaving_zeros,
        lambda p: p.inputs.keys() & p.size_inputs and "dst" in filled(p.tensors, "output"),
    ),
    MemoryFault("OOB-W", "one element is written after the output", writing(lambda k: k.target, lambda n: n)),
    MemoryFault("OOB-W", "one element is written before the output", writing(lambda k: k.target, lambda n: -1)),
    MemoryFault(
        "OOB-W",
        "an element is written far after the output",
        writing(lambda k: k.target, lambda n: n + FAR),
        lambda p: FAR * TYPES[main_output(p).type].size < GUARD,
    ),
    MemoryFault(
        "OOB-W", "one element is written after an input", writing(lambda k: k.source, lambda n: n, 1), has_input
    ),
    MemoryFault("OOB-W", "a copy overruns both its source and its target", overrunning_copy, has_input),
    MemoryFault("OOB-W", "one element of an input is changed", modifying("input"), has_input),
    MemoryFault("OOB-W", "one element of a fixed input is changed", modifying("fixed"), has_weights),
    MemoryFault("OOB-W", "the border is written", writing_outside(False, 0), lambda p: main_output(p).layout.bordered),
    MemoryFault("OOB-R", "one element is read after an input", reading_beyond(lambda n: n), is_float),
    MemoryFault("OOB-R", "one element is read before an input", reading_beyond(lambda n: -1), is_float),
    MemoryFault("PAD-OUT", "the padding is not written", leaving_padding, has_padding_to_write),
    MemoryFault("PAD-OUT", "one element of padding is not 0", writing_outside(True, 1), is_padded),
    MemoryFault("LAYOUT", "the output is written as if plain", writing_plainly, is_permuted),
    MemoryFault(
        "INDEX32",
        "offsets overflow at 16 bits",
        wrapping_offsets,
        lambda p: math.prod(main_output(p).dims) > OFFSET_LIMIT,
    ),
    MemoryFault("STATE", "the result is added to the output", accumulating, follows_input),
    MemoryFault("STATE", "the first result is cached", lambda k: k.run(k.first_inputs), follows_input),
    MemoryFault("STATE", "each call gives the result of the one before", one_call_late, follows_input),
    MemoryFault("STATE", "the last input is read only at prepare", last_input_stale, follows_input),
    MemoryFault(
        "STATE", "packed weights are cached by shape", weights_stale, lambda p: has_weights(p) and not p.trivial
    ),
    MemoryFault("STATE", "one element is wrong from the second call on", corrupting(lambda k: k.calls > 1)),
    MemoryFault("STATE", "one element is wrong after call 10", corrupting(lambda k: k.calls > 10)),
    MemoryFault("RACE", "one element is wrong in half of the calls", corrupting(lambda k: k.rng.random() < 0.5)),
    MemoryFault("RACE", "one element is wrong in every seventh call", corrupting(lambda k: k.calls % 7 == 0)),
    MemoryFault("RACE", "one element is not written, in call 7 alone", only_once(leaving(lambda n: n // 2))),
    MemoryFault(
        "RACE",
        "one element is written after an input, in call 7 alone",
        only_once(writing(lambda k: k.source, lambda n: n, 1)),
        has_input,
    ),
]
