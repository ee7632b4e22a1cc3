"""Scalars, vectors and pointers whose operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from nnbench.tensors.types import F8_TYPES, TYPES

# The element types, by their width.
BITS = {"bool": 1, "s16": 16, "s64": 64} | {name: 8 * facts.size for name, facts in TYPES.items()}
# Floats of 8 and 16 bits are storage formats only, so LLVM sees their bits as unsigned integers.
LLVM_FLOATS = {"f32": ir.FloatType(), "f64": ir.DoubleType()}
UNSIGNED = ("bool", "u8", "f16", "bf16", *F8_TYPES)
BYTE_POINTER = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)

_builders: list[Any] = []


@contextmanager
def emitting_into(target: Any) -> Iterator[None]:
    """Make `target` the IRBuilder that all operators emit into."""
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def builder() -> Any:
    return _builders[-1]


def llvm_type(element: str, lanes: int) -> Any:
    scalar = LLVM_FLOATS.get(element) or ir.IntType(BITS[element])
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def call(name: str, result_type: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic, or of a C function that the process has loaded."""
    module = builder().module
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, arguments)


def _binary(floats: str = "", integers: str = "", reflected: bool = False) -> Callable[[Value, Operand], Value]:
    """Make an operator from the names of IRBuilder's methods for floats and for integers."""

    def operator(self: Value, other: Operand) -> Value:
        a, b = promote(other, self) if reflected else promote(self, other)
        emit = getattr(builder(), floats if a.is_float else integers)
        return a.wrap(emit(a.code, b.code))

    return operator


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:
    """Make an operator that gives a mask. As in C, only != is true of a NaN."""

    def operator(self: Value, other: Any) -> Value:
        a, b = promote(self, other)
        if not a.is_float:
            emit = builder().icmp_signed
        elif symbol == "!=":
            emit = builder().fcmp_unordered
        else:
            emit = builder().fcmp_ordered
        return Value(emit(symbol, a.code, b.code), "bool", a.lanes)

    return operator


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value: a vector, or a scalar if it has one lane. LLVM spreads a wide vector over several registers.

    In an operation, Python numbers and scalars take on the element type and the lanes of the other operand.
    """

    code: Any  # llvmlite's value
    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element in LLVM_FLOATS

    @property
    def suffix(self) -> str:
        """How the name of an LLVM intrinsic spells this type, such as v16f32."""
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        kind = "f" if self.is_float else "i"
        return f"{vector}{kind}{BITS[self.element]}"

    def wrap(self, code: Any) -> Value:
        """Give an llvmlite value the type of this one."""
        return Value(code, self.element, self.lanes)

    def intrinsic(self, name: str, *others: Value) -> Value:
        """Call an LLVM intrinsic whose operands and result all have this value's type."""
        operands = [value.code for value in (self, *others)]
        return self.wrap(call(f"llvm.{name}.{self.suffix}", self.code.type, *operands))

    def bitcast(self, element: str) -> Value:
        """Reinterpret the bits. The number of lanes changes with the element's width."""
        lanes = self.lanes * BITS[self.element] // BITS[element]
        return Value(builder().bitcast(self.code, llvm_type(element, lanes)), element, lanes)

    def cast(self, element: str) -> Value:
        """Cast as C does: integers wrap, and floats are truncated. `conversions.convert` rounds and saturates."""
        target = llvm_type(element, self.lanes)
        if target == self.code.type:
            return Value(self.code, element, self.lanes)
        emit = getattr(builder(), _cast_instruction(self.element, element))
        return Value(emit(self.code, target), element, self.lanes)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Select lanes by their numbers. The lanes of `other` are numbered on from this value's."""
        if len(indices) == 1:
            return Value(builder().extract_element(self.code, INT32(indices[0])), self.element)
        mask = llvm_type("s32", len(indices))(list(indices))
        return Value(builder().shuffle_vector(self.code, (other or self).code, mask), self.element, len(indices))

    __add__ = _binary("fadd", "add")
    __sub__ = _binary("fsub", "sub")
    __mul__ = _binary("fmul", "mul")
    __truediv__ = _binary("fdiv")
    __radd__ = _binary("fadd", "add", reflected=True)
    __rsub__ = _binary("fsub", "sub", reflected=True)
    __rmul__ = _binary("fmul", "mul", reflected=True)
    __rtruediv__ = _binary("fdiv", reflected=True)
    # Unsigned division is the cheaper one, so // and % are only for operands that are not negative.
    __floordiv__ = _binary(integers="udiv")
    __mod__ = _binary(integers="urem")
    __and__ = _binary(integers="and_")
    __or__ = _binary(integers="or_")
    __xor__ = _binary(integers="xor")
    __lshift__ = _binary(integers="shl")
    __rshift__ = _binary(integers="ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")

    def __neg__(self) -> Value:
        return self.wrap(builder().fneg(self.code)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else self.intrinsic("smax", -self)


Operand = Value | float


def _cast_instruction(source: str, target: str) -> str:
    widens = BITS[target] > BITS[source]
    if source in LLVM_FLOATS and target in LLVM_FLOATS:
        return "fpext" if widens else "fptrunc"
    if source in LLVM_FLOATS:
        return "fptosi"
    if target in LLVM_FLOATS:
        return "uitofp" if source in UNSIGNED else "sitofp"
    if widens:
        return "zext" if source in UNSIGNED else "sext"
    return "trunc"


def constant(values: Operand | Sequence[float], element: str, lanes: int = 1) -> Value:
    """Make a Value of that type. A number or a scalar is broadcast, and a sequence gives a number to each lane."""
    if isinstance(values, Value):
        return _broadcast(values.cast(element), lanes)
    number = float if element in LLVM_FLOATS else int
    numbers = list(map(number, values)) if isinstance(values, Sequence) else [number(values)] * lanes
    literal = numbers if len(numbers) > 1 else numbers[0]
    return Value(llvm_type(element, len(numbers))(literal), element, len(numbers))


def _broadcast(value: Value, lanes: int) -> Value:
    if value.lanes == lanes:
        return value
    undefined = llvm_type(value.element, lanes)(ir.Undefined)
    in_lane_0 = builder().insert_element(undefined, value.code, INT32(0))
    return Value(in_lane_0, value.element, lanes).shuffle([0] * lanes)


def promote(*operands: Operand) -> list[Value]:
    """Give all operands the type of the one with the most lanes. Among equals, a float wins."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: (value.lanes, value.is_float), default=constant(0, "s64"))
    return [constant(operand, widest.element, widest.lanes) for operand in operands]


@dataclass(frozen=True, slots=True)
class Pointer:
    """A typed pointer, whose arithmetic counts in elements.

    In traced code, `code` is llvmlite's value. On the host, where a Pointer is an argument for a kernel, `code` is the
    NumPy array that it points into.
    """

    code: Any
    element: str
    location: int = 0  # on the host, the address if it is known already; NumPy is slow to tell it

    @property
    def itemsize(self) -> int:
        return BITS[self.element] // 8

    @property
    def array(self) -> Any:
        """On the host, the array that it points into."""
        return self.code

    @property
    def host_address(self) -> int:
        return self.location or self.code.ctypes.data

    def __add__(self, count: Operand) -> Pointer:
        offset = constant(count, "s64") * self.itemsize
        return Pointer(builder().gep(self.code, [offset.code]), self.element)

    def __sub__(self, count: Operand) -> Pointer:
        return self + -count

    def typed(self, pointee: Any) -> Any:
        """Return llvmlite's value, as a pointer to an LLVM type."""
        return builder().bitcast(self.code, pointee.as_pointer())

    def __getitem__(self, index: Operand) -> Any:
        """Load one integer, f32 or f64. An integer is widened to s64."""
        value = Value(builder().load((self + index).typed(llvm_type(self.element, 1))), self.element)
        return value if value.is_float else value.cast("s64")

    def __setitem__(self, index: Operand, value: Operand) -> None:
        builder().store(constant(value, self.element).code, (self + index).typed(llvm_type(self.element, 1)))
