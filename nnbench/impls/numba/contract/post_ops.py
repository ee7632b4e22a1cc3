"""The post-ops, as the last part of the epilogue. They take a group's results piece by piece, while those are in L1.

The chain is a table of steps that one kernel interprets, so it is compiled once for all chains and types. Each step
is a loop over the whole piece, which spreads the cost of choosing it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nnbench.drivers.contract.problem import CONTRACT_TYPES, Contract
from nnbench.impls._post_ops import Operand, operands_of
from nnbench.impls.numba.contract.epilogue import COUNT_WORD, RESULT_LANES, EpilogueArgs, store_all, store_results
from nnbench.impls.numba.contract.operations import Finish
from nnbench.impls.numba.contract.pointwise import BINARY, ELTWISE
from nnbench.impls.numba.kernel import BoundKernel, bind, call_kernel, data_of, table
from nnbench.impls.numba.simd.arithmetic import at_most, fma, select, splat
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.conversions import opaque
from nnbench.impls.numba.simd.memory import address_of, load, load_partial, pointer_to, prefetch, store
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.tensors.layout import Layout
from nnbench.tensors.tensor import Tensors

# A step reads one operand at most. So select takes two: one that only reads its operand, and one with its condition.
FUNCTIONS = ("read", "sum", "select", *BINARY, *ELTWISE)
PIECE = 512  # results; with so few at a time, reading the operands and writing dst overlap
AHEAD = 2 * PIECE  # the distance of prefetches
MARGIN = RESULT_LANES  # on each side of a piece: for its count of results, and for whole vectors


class Step(NamedTuple):
    """A row of the table. The fields after the first are those of its operand, and 0 if it has none."""

    function: int  # in FUNCTIONS
    address: int = 0
    type: int = 0  # in CONTRACT_TYPES
    starts: int = 0  # the address of that table
    run: int = 0
    stride: int = 0


STEP_WORDS = len(Step._fields)


class ChainArgs(NamedTuple):
    steps: Pointer
    constants: Pointer  # alpha and beta of each step
    step_count: int
    target: int  # its address
    target_type: int


@traced
def piece_buffer() -> Pointer:
    return stack_array("f32", PIECE + 2 * MARGIN) + MARGIN


def in_each_type(type: Value, action: Callable[[str], None]) -> None:
    switch(type, [partial(action, element) for element in CONTRACT_TYPES])


def read_run(values: Pointer, source: Pointer, count: Value, stride: Value) -> None:
    """Convert `count` elements to f32. This may write up to a vector more, which the next run overwrites."""

    def broadcast() -> None:
        vector = splat(load(source, 1), RESULT_LANES)
        for_range(0, count, RESULT_LANES, lambda i: store(values + i, vector))

    def contiguous() -> None:
        last = (count - 1) & -RESULT_LANES

        def read_vector(i: Value) -> None:
            prefetch(source + (i + AHEAD))
            store(values + i, load(source + i, RESULT_LANES))

        for_range(0, last, RESULT_LANES, read_vector)
        store(values + last, load_partial(source + last, count - last, RESULT_LANES))

    def strided() -> None:
        for_range(0, count, 1, lambda i: store(values + i, load(source + i * stride, 1)))

    switch(stride, [broadcast, contiguous, strided])


def read_operand(step: Any, values: Pointer, first_result: Value, count: Value) -> None:
    starts = pointer_to(step.starts, "s64")
    first_run = first_result // step.run
    end_run = (first_result + count - 1) // step.run + 1

    def read_runs(element: str) -> None:
        def read(run: Value) -> None:
            run_start = run * step.run - first_result  # counted from the piece's first result
            skipped = select(run_start < 0, -run_start, 0)
            start = run_start + skipped
            source = pointer_to(step.address, element) + (starts[run] + skipped * step.stride)
            read_run(values + start, source, at_most(step.run - skipped, count - start), step.stride)

        for_range(first_run, end_run, 1, read)

    in_each_type(step.type, read_runs)


@traced
def take_step(
    args: ChainArgs, number: Any, results: Pointer, own: Pointer, before: Pointer, first: Any, count: Any
) -> None:
    """`own` is for this step's operand, and `before` holds that of the step before."""
    step = Step(*(args.steps[number * STEP_WORDS + word] for word in range(STEP_WORDS)))
    alpha = args.constants[2 * number]
    beta = args.constants[2 * number + 1]
    # If LLVM saw that some lanes stay as they are, it would mask the store, which is several times slower on Zen 3.
    target = pointer_to(opaque(address_of(results)), "f32")

    def apply(name: str, offset: Value) -> None:
        y = load(results + offset, RESULT_LANES)
        if name in ELTWISE:
            y = ELTWISE[name](y, alpha, beta)
        elif name in BINARY:
            y = BINARY[name](y, load(own + offset, RESULT_LANES))
        elif name == "sum":
            y = fma(load(own + offset, RESULT_LANES) - beta, alpha, y)
        elif name == "select":
            y = select(load(own + offset, RESULT_LANES) != 0, y, load(before + offset, RESULT_LANES))
        store(target + offset, y)

    branch(step.address != 0, lambda: read_operand(step, own, first, count))
    switch(step.function, [partial(for_range, 0, count, RESULT_LANES, partial(apply, name)) for name in FUNCTIONS])


@traced
def store_piece(args: ChainArgs, results: Pointer, first_result: Any, count: Any) -> None:
    def store_as(element: str) -> None:
        target = pointer_to(args.target, element) + first_result

        def results_at(offset: Value) -> Value:
            prefetch(target + (offset + AHEAD))
            return load(results + offset, RESULT_LANES)

        store_all(target, count, results_at)

    in_each_type(args.target_type, store_as)  # type: ignore[arg-type]


def chain_kernel(args: ChainArgs, results_address: int, first_result: int) -> None:
    count = pointer_to(results_address, "s64")[COUNT_WORD]
    results = pointer_to(results_address, "f32")
    own = piece_buffer()
    before = piece_buffer()
    for number in range(args.step_count):
        take_step(args, number, results, own, before, first_result, count)
        own, before = before, own
    store_piece(args, results, first_result, count)


def finish_kernel(args: EpilogueArgs, accumulators_address: int, first_result: int) -> None:
    count = pointer_to(accumulators_address, "s64")[COUNT_WORD]
    results = piece_buffer()
    for first in range(0, count, PIECE):
        piece = min(PIECE, count - first)
        store_results(args, pointer_to(accumulators_address, args.accumulator) + first, results, piece)
        pointer_to(address_of(results), "s64")[COUNT_WORD] = piece
        call_kernel(args.chain_function, args.chain_args, address_of(results), first_result + first)


def bind_chain(problem: Contract, tensors: Tensors, results: Layout, target: Pointer) -> BoundKernel:
    steps = []
    constants = []
    tables = []

    def reading(function: str, operand: Operand) -> Step:
        tables.append(table(operand.starts))
        address = data_of(tensors[operand.tensor]).host_address
        type = CONTRACT_TYPES.index(operand.type)
        return Step(FUNCTIONS.index(function), address, type, tables[-1].host_address, operand.run, operand.stride)

    for op, operands in zip(problem.attr_post_ops, operands_of(problem, results), strict=True):
        own = [reading("read", operand) for operand in operands[:-1]]
        own.append(reading(op.name, operands[-1]) if operands else Step(FUNCTIONS.index(op.name)))
        steps += own
        constants += [(op.alpha, op.beta)] * len(own)
    type = CONTRACT_TYPES.index(target.element)
    args = ChainArgs(table(steps), table(constants, "f32"), len(steps), target.host_address, type)
    return bind(chain_kernel, args).keeping(tables, tensors, target)


def bind_finish(chain: BoundKernel, accumulator: str, finish: Finish) -> BoundKernel:
    """Return an epilogue that finishes the results in f32, and hands them to the chain."""
    function, args = chain.addresses
    return bind(finish_kernel, EpilogueArgs(accumulator, *finish, chain_function=function, chain_args=args)).keeping(
        chain
    )
