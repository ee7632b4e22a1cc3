"""Scalars, vectors and pointers whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

# f16 and bf16 are only stored, so their bits travel as integers.
BITS = {"bool": 1, "s8": 8, "u8": 8, "s16": 16, "f16": 16, "bf16": 16, "s32": 32, "f32": 32, "s64": 64, "f64": 64}
ARITHMETIC = {"f32": ir.FloatType(), "f64": ir.DoubleType()}
BYTE_POINTER = ir.IntType(8).as_pointer()

_builders: list[Any] = []


@contextmanager
def emitting_into(target: Any) -> Iterator[None]:
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def builder() -> Any:
    return _builders[-1]


def llvm_type(element: str, lanes: int) -> Any:
    scalar = ARITHMETIC.get(element) or ir.IntType(BITS[element])
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def call(name: str, result: Any, *arguments: Any) -> Any:
    """An LLVM intrinsic, or a C function of the process."""
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def _binary(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def operator(self: Value, other: Operand) -> Value:
        a, b = alike(other, self) if swapped else alike(self, other)
        return a.like(getattr(builder(), on_floats if a.is_float else on_integers)(a.code, b.code))

    return operator


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:
    def operator(self: Value, other: Any) -> Value:
        a, b = alike(self, other)
        on_floats = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        return Value((on_floats if a.is_float else builder().icmp_signed)(symbol, a.code, b.code), "bool", a.lanes)

    return operator


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar if it has one lane. Python numbers and scalars take on the type and lanes of the other operand."""

    code: Any
    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element in ARITHMETIC

    @property
    def suffix(self) -> str:
        """How the name of an LLVM intrinsic spells this type."""
        return f"v{self.lanes}" * (self.lanes > 1) + ("f" if self.is_float else "i") + str(BITS[self.element])

    def like(self, code: Any) -> Value:
        return Value(code, self.element, self.lanes)

    def intrinsic(self, name: str, *others: Value) -> Value:
        return self.like(call(f"llvm.{name}.{self.suffix}", self.code.type, self.code, *(v.code for v in others)))

    def view(self, element: str) -> Value:
        """The same bits."""
        lanes = self.lanes * BITS[self.element] // BITS[element]
        return Value(builder().bitcast(self.code, llvm_type(element, lanes)), element, lanes)

    def cast(self, element: str) -> Value:
        """As in C: integers wrap, and floats are cut towards zero. `conversions.convert` rounds and saturates."""
        b, target = builder(), llvm_type(element, self.lanes)
        wider, unsigned = BITS[element] > BITS[self.element], self.element in ("bool", "u8", "f16", "bf16")
        if target == self.code.type:
            return Value(self.code, element, self.lanes)
        if self.is_float:
            change = (b.fpext if wider else b.fptrunc) if element in ARITHMETIC else b.fptosi
        elif element in ARITHMETIC:
            change = b.uitofp if unsigned else b.sitofp
        else:
            change = (b.zext if unsigned else b.sext) if wider else b.trunc
        return Value(change(self.code, target), element, self.lanes)

    def pick(self, places: Sequence[int], other: Value | None = None) -> Value:
        """Lanes by number; those of `other` follow on from this value's."""
        if len(places) == 1:
            return Value(builder().extract_element(self.code, ir.IntType(32)(places[0])), self.element)
        numbers = llvm_type("s32", len(places))(list(places))
        return Value(builder().shuffle_vector(self.code, (other or self).code, numbers), self.element, len(places))

    __add__, __radd__ = _binary("fadd", "add"), _binary("fadd", "add", True)
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", True)
    __mul__, __rmul__ = _binary("fmul", "mul"), _binary("fmul", "mul", True)
    __truediv__, __rtruediv__ = _binary("fdiv", ""), _binary("fdiv", "", True)
    __floordiv__, __mod__ = _binary("", "udiv"), _binary("", "urem")  # of numbers that are not negative
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self.like(builder().fneg(self.code)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else self.intrinsic("smax", -self)


Operand = Value | float


def constant(values: Operand | Sequence[float], element: str, lanes: int = 1) -> Value:
    """A number or a scalar in every lane, or a number for each."""
    if isinstance(values, Value):
        scalar = values.cast(element)
        if scalar.lanes == lanes:
            return scalar
        first = builder().insert_element(llvm_type(element, lanes)(ir.Undefined), scalar.code, ir.IntType(32)(0))
        return Value(first, element, lanes).pick([0] * lanes)
    number = float if element in ARITHMETIC else int
    numbers = list(map(number, values)) if isinstance(values, Sequence) else [number(values)] * lanes
    return Value(llvm_type(element, len(numbers))(numbers if len(numbers) > 1 else numbers[0]), element, len(numbers))


def alike(*operands: Operand) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: (value.lanes, value.is_float), default=constant(0, "s64"))
    return [constant(operand, widest.element, widest.lanes) for operand in operands]


@dataclass(frozen=True, slots=True)
class Pointer:
    """Counts in elements. Outside a kernel, `code` is the array that it points into."""

    code: Any
    element: str
    location: int = 0  # outside a kernel, the address if it is known already: NumPy is slow to tell it

    @property
    def size(self) -> int:
        return BITS[self.element] // 8

    def __add__(self, count: Operand) -> Pointer:
        return Pointer(builder().gep(self.code, [(constant(count, "s64") * self.size).code]), self.element)

    def __sub__(self, count: Operand) -> Pointer:
        return self + -count

    def to(self, pointee: Any) -> Any:
        return builder().bitcast(self.code, pointee.as_pointer())

    def __getitem__(self, index: Operand) -> Any:
        """One integer or arithmetic element; an integer comes as s64."""
        value = Value(builder().load((self + index).to(llvm_type(self.element, 1))), self.element)
        return value if value.is_float else value.cast("s64")

    def __setitem__(self, index: Operand, value: Operand) -> None:
        builder().store(constant(value, self.element).code, (self + index).to(llvm_type(self.element, 1)))


def switch(number: Any, cases: Sequence[Callable[[], Any]]) -> Any:
    """A branch at run time. The cases give None, a Value, or a list of Values. The last takes all other numbers."""
    if not isinstance(number, Value):
        return cases[number]()
    b = builder()
    blocks, after, results = [b.append_basic_block() for _ in cases], b.append_basic_block(), []
    jump = b.switch(number.code, blocks[-1])
    for case_number, (case, block) in enumerate(zip(cases, blocks, strict=True)):
        if block is not blocks[-1]:
            jump.add_case(number.code.type(case_number), block)
        b.position_at_end(block)
        result = case()
        results.append(([result] if isinstance(result, Value) else result or [], b.block))
        b.branch(after)
    b.position_at_end(after)
    merged = [value.like(b.phi(value.code.type)) for value in results[0][0]]
    for values, block in results:
        for phi, value in zip(merged, values, strict=True):
            phi.code.add_incoming(value.code, block)
    return merged[0] if isinstance(result, Value) else merged or None


def branch(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> Any:
    return switch(condition, [otherwise, then])


def repeat(start: Operand, stop: Operand, step: Operand, body: Callable[[Value], None], unroll: int = 1) -> None:
    """A loop at run time that carries nothing but its counter."""
    b = builder()
    test, inside, after = (b.append_basic_block() for _ in range(3))
    first, before = constant(start, "s64"), b.block
    b.branch(test)
    b.position_at_end(test)
    counter = Value(b.phi(first.code.type), "s64")
    counter.code.add_incoming(first.code, before)
    b.cbranch((counter < stop).code, inside, after)
    b.position_at_end(inside)
    body(counter)
    counter.code.add_incoming((counter + step).code, b.block)
    hint = ["llvm.loop.unroll.count", ir.IntType(32)(unroll)] if unroll > 1 else ["llvm.loop.unroll.runtime.disable"]
    loop = b.module.add_metadata([f"loop {len(b.module.metadata)}"])
    loop.operands = loop, b.module.add_metadata(hint)  # LLVM wants the node to begin with itself
    b.branch(test).set_metadata("llvm.loop", loop)
    b.position_at_end(after)
