"""Branches and loops that remain at run time. Their bodies are Python functions, which are traced once each."""

from collections.abc import Callable, Sequence
from typing import Any

from nnbench.impls.numba.simd.values import INT32, Operand, Value, builder, constant


def switch(index: Any, cases: Sequence[Callable[[], Any]]) -> Any:
    """Run case number `index`, or the last case if there is no such number, and return its result.

    The cases all return None, a Value, or a list of Values. An index that is a Python int is decided at compile time.
    """
    if not isinstance(index, Value):
        return cases[index]()
    emit = builder()
    blocks = [emit.append_basic_block() for _ in cases]
    after = emit.append_basic_block()
    jump = emit.switch(index.code, blocks[-1])
    for number, block in enumerate(blocks[:-1]):
        jump.add_case(index.code.type(number), block)

    exits = []  # the Values that each case returns, and the block in which it ends
    for case, block in zip(cases, blocks, strict=True):
        emit.position_at_end(block)
        result = case()
        values = [result] if isinstance(result, Value) else result or []
        exits.append((values, emit.block))
        emit.branch(after)

    emit.position_at_end(after)
    phis = [value.wrap(emit.phi(value.code.type)) for value in exits[0][0]]
    for values, block in exits:
        for phi, value in zip(phis, values, strict=True):
            phi.code.add_incoming(value.code, block)
    return phis[0] if isinstance(result, Value) else phis or None


def branch(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> Any:
    """Run `then` or `otherwise`, and return its result."""
    return switch(condition, [otherwise, then])


def for_range(start: Operand, stop: Operand, step: Operand, body: Callable[[Value], None], unroll: int = 1) -> None:
    """Run `for i in range(start, stop, step): body(i)`, with a positive step. A `memory.Variable` carries state."""
    emit = builder()
    header = emit.append_basic_block()
    inside = emit.append_basic_block()
    after = emit.append_basic_block()
    first = constant(start, "s64")
    before = emit.block
    emit.branch(header)

    emit.position_at_end(header)
    counter = Value(emit.phi(first.code.type), "s64")
    counter.code.add_incoming(first.code, before)
    emit.cbranch((counter < stop).code, inside, after)

    emit.position_at_end(inside)
    body(counter)
    counter.code.add_incoming((counter + step).code, emit.block)
    emit.branch(header).set_metadata("llvm.loop", _unroll_hint(unroll))
    emit.position_at_end(after)


def _unroll_hint(unroll: int) -> Any:
    """Make a loop's metadata. Unless it is asked to, LLVM must not unroll a loop whose trip count is unknown."""
    module = builder().module
    hint = ["llvm.loop.unroll.count", INT32(unroll)] if unroll > 1 else ["llvm.loop.unroll.runtime.disable"]
    node = module.add_metadata([f"loop {len(module.metadata)}"])  # a unique text, since llvmlite shares equal nodes
    node.operands = (node, module.add_metadata(hint))  # LLVM wants the node to begin with itself
    return node
