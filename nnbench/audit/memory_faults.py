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
from nnbench.tensors.types import FLOATS


class MemoryFault(NamedTuple):
    """It applies to a problem that has an output, if `when` holds."""

    kind: str
    name: str
    call: Tamper
    when: Rule = always


def around(tensor: Tensor) -> Array:
    """The stored elements with the guards, which is what a pointer reaches."""
    return tensor.raw.view(tensor.dtype)


def stored_at(tensor: Tensor, place: int) -> int:
    """The index in `around` of a stored element, or of one beyond either end."""
    return GUARD // tensor.dtype.itemsize + place


def leaving(where: Callable[[int], int | slice], output: int = 0) -> Tamper:
    """Those logical elements of an output keep what they held."""

    def call(k: Kernel) -> None:
        tensor = k.tensors[k.library.outputs[output]]
        before = tensor.read().reshape(-1)
        k.run()
        values = tensor.read()
        values.reshape(-1)[where(before.size)] = before[where(before.size)]
        tensor.write(values)

    return call


def leaving_zeros(k: Kernel) -> None:
    before = k.target.read()
    k.run()
    k.target.write(np.where(k.target.read() == 0, before, k.target.read()))


def writing(tensor: Callable[[Kernel], Tensor], place: Callable[[int], int], value: int = 0) -> Tamper:
    def call(k: Kernel) -> None:
        k.run()
        around(tensor(k))[stored_at(tensor(k), place(tensor(k).data.size))] = value

    return call


def overrunning_copy(k: Kernel) -> None:
    k.run()
    k.target.raw[-GUARD] = k.source.raw[-GUARD]


def flip(tensor: Tensor, place: int) -> None:
    """A high bit of one logical element."""
    address = tensor.layout.address(tuple(map(int, np.unravel_index(place, tensor.dims))))
    tensor.raw[GUARD + (address + 1) * tensor.dtype.itemsize - 1] ^= 0x40


def modifying(role: str) -> Tamper:
    def call(k: Kernel) -> None:
        k.run()
        flip(k.tensors[filled(k.problem.tensors, role)[-1]], 0)

    return call


def corrupting(when: Callable[[Kernel], bool]) -> Tamper:
    def call(k: Kernel) -> None:
        k.run()
        if when(k):
            flip(k.target, k.rng.randrange(math.prod(k.target.dims)))

    return call


def only_once(tamper: Tamper) -> Tamper:
    return lambda k: tamper(k) if k.calls == 7 else k.run()


def reading_beyond(place: Callable[[int], int]) -> Tamper:
    """As a masked load does that multiplies by 0."""

    def call(k: Kernel) -> None:
        k.run()
        stray = float(around(k.source)[stored_at(k.source, place(k.source.data.size))])
        k.target.write(k.target.read().astype(np.float64) + 0 * stray)

    return call


def outside(k: Kernel, padding: bool) -> Array:
    """The addresses of the target's padding, or of its border."""
    marks = Tensor(k.problem.outputs[k.library.outputs[0]]._replace(type="s8"))
    marks.data.fill(2)
    marks.write(np.ones(marks.dims, np.int8))
    return np.flatnonzero(marks.data == (0 if padding else 2))


def leaving_padding(k: Kernel) -> None:
    places = outside(k, padding=True)
    before = k.target.data[places]
    k.run()
    k.target.data[places] = before


def writing_outside(padding: bool, value: int) -> Tamper:
    def call(k: Kernel) -> None:
        k.run()
        k.target.data[outside(k, padding)[-1]] = value

    return call


def writing_plainly(k: Kernel) -> None:
    k.run()
    values = k.target.read().reshape(-1)
    k.target.data[: values.size] = values


def wrapping_offsets(k: Kernel) -> None:
    """A model of 32-bit offsets, at a size that is quick to check."""
    before = k.target.data.copy()
    k.run()
    k.target.data[1 << 15 :] = before[1 << 15 :]


def accumulating(k: Kernel) -> None:
    before = k.target.read().astype(np.float64)
    k.run()
    k.target.write(k.target.read() + before)


def one_call_late(k: Kernel) -> None:
    earlier, k.previous_inputs = k.previous_inputs, k.read()
    k.run(earlier)


def last_input_stale(k: Kernel) -> None:
    name = filled(k.problem.tensors, "input")[-1]
    k.run({name: k.first_inputs[name]})


def weights_stale(k: Kernel) -> None:
    weights = {name: k.first_inputs[name] for name in filled(k.problem.tensors, "fixed")}
    k.run(k.library.packed.setdefault(k.problem, weights))


def main_output(p: Problem) -> TensorSpec:
    return p.outputs[filled(p.tensors, "output")[0]]


def has_input(p: Problem) -> bool:
    return bool(filled(p.tensors, "input"))


def follows_input(p: Problem) -> bool:
    return has_input(p) and not p.trivial


def has_weights(p: Problem) -> bool:
    return bool(filled(p.tensors, "fixed"))


def is_padded(p: Problem) -> bool:
    return main_output(p).layout.padded_dims != main_output(p).dims


def is_permuted(p: Problem) -> bool:
    layout = main_output(p).layout
    stored, logical = ([term for term in terms if term.extent > 1] for terms in (layout.terms, layout.logical_terms))
    return stored != logical and not is_padded(p) and follows_input(p)


def is_float(p: Problem) -> bool:
    return has_input(p) and {main_output(p).type, p.inputs[filled(p.tensors, "input")[0]].type} <= {*FLOATS}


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
    MemoryFault("OOB-W", "an element is written far after the output", writing(lambda k: k.target, lambda n: n + 1000)),
    MemoryFault(
        "OOB-W", "one element is written after an input", writing(lambda k: k.source, lambda n: n, 1), has_input
    ),
    MemoryFault("OOB-W", "a copy overruns both its source and its target", overrunning_copy, has_input),
    MemoryFault("OOB-W", "one element of an input is changed", modifying("input"), has_input),
    MemoryFault("OOB-W", "one element of a fixed input is changed", modifying("fixed"), has_weights),
    MemoryFault("OOB-W", "the border is written", writing_outside(False, 0), lambda p: main_output(p).layout.bordered),
    MemoryFault("OOB-R", "one element is read after an input", reading_beyond(lambda n: n), is_float),
    MemoryFault("OOB-R", "one element is read before an input", reading_beyond(lambda n: -1), is_float),
    MemoryFault("PAD-OUT", "the padding is not written", leaving_padding, is_padded),
    MemoryFault("PAD-OUT", "one element of padding is not 0", writing_outside(True, 1), is_padded),
    MemoryFault("LAYOUT", "the output is written as if plain", writing_plainly, is_permuted),
    MemoryFault(
        "INDEX32", "offsets overflow at 16 bits", wrapping_offsets, lambda p: math.prod(main_output(p).dims) > 1 << 15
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
