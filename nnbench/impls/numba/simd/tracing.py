"""Teaches Numba to call traced functions, and to pass Values, Pointers and a kernel's arguments around.

Numba first infers types, and then lowers to LLVM. So a traced function runs twice: once into a throwaway module,
which tells the type of its result, and once into the function that Numba is building.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.values import BYTE_POINTER, Pointer, Value, builder, emitting_into, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")
Constant = Annotated[T, "constant"]  # marks an argument on whose value a kernel is specialised

SCALARS = {"bool": types.boolean, "s32": types.int32, "s64": types.int64, "f32": types.float32, "f64": types.float64}
ELEMENTS = {scalar: element for element, scalar in SCALARS.items()}


class VectorType(types.Type):
    """Numba's type for a Value of several lanes. Scalars have Numba's own types."""

    def __init__(self, element: str, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")


class PointerType(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"{element}*")


class ArgsType(types.Type):
    """Numba's type for a kernel's arguments, which are a pointer to a struct with 8 bytes for each field.

    A field is (name, "constant", value), (name, "pointer", element) or (name, "scalar", element).
    """

    def __init__(self, fields: tuple[tuple[str, str, Any], ...]) -> None:
        self.fields = fields
        super().__init__(f"args{fields}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """Keeps the names of symbols short."""
        return f"args{hash(self.name) % 10**15}", ()


@register_model(VectorType)
@register_model(PointerType)
@register_model(ArgsType)
class Model(models.PrimitiveModel):
    """Each of the three is a single LLVM value."""

    def __init__(self, manager: Any, type: Any) -> None:
        lowered = llvm_type(type.element, type.lanes) if isinstance(type, VectorType) else BYTE_POINTER
        super().__init__(manager, type, lowered)


class TracedArgs:
    """A kernel's arguments as traced code sees them. Each field is loaded once, ahead of all loops and branches."""

    def __init__(self, code: Any, type: ArgsType) -> None:
        self._words = Pointer(code, "s64")
        self._type = type
        self._prologue = builder().block
        body = builder().append_basic_block()
        builder().branch(body)
        builder().position_at_end(body)

    def __getattr__(self, name: str) -> Any:
        for index, (field, kind, detail) in enumerate(self._type.fields):
            if field == name:
                value = detail if kind == "constant" else self._load(index, kind, detail)
                setattr(self, name, value)
                return value
        raise AttributeError(name)

    def _load(self, index: int, kind: str, element: str) -> Pointer | Value:
        lowered = BYTE_POINTER if kind == "pointer" else llvm_type(element, 1)
        with builder().goto_block(self._prologue):
            code = builder().load((self._words + index).typed(lowered))
        # This lets LLVM hoist the load out of Numba's loops too.
        code.set_metadata("invariant.load", builder().module.add_metadata([]))
        return Pointer(code, element) if kind == "pointer" else Value(code, element)


def from_numba(type: Any, code: Any) -> Any:
    """Turn an argument, given as a Numba type and an LLVM value, into what traced code works on."""
    if isinstance(type, types.Literal):
        return type.literal_value
    if isinstance(type, types.BaseTuple):
        return tuple(from_numba(member, builder().extract_value(code, index)) for index, member in enumerate(type))
    if isinstance(type, ArgsType):
        return TracedArgs(code, type)
    if isinstance(type, PointerType):
        return Pointer(code, type.element)
    if isinstance(type, VectorType):
        return Value(code, type.element, type.lanes)
    return None if type == types.none else Value(code, ELEMENTS[type])


def numba_type(result: Any) -> Any:
    """Return the Numba type of what a traced function returned."""
    if isinstance(result, tuple | list):
        return types.Tuple(list(map(numba_type, result)))
    if isinstance(result, Pointer):
        return PointerType(result.element)
    if isinstance(result, Value):
        return SCALARS[result.element] if result.lanes == 1 else VectorType(result.element, result.lanes)
    return types.none if result is None else types.literal(result)


def to_numba(context: Any, result: Any) -> Any:
    """Return the LLVM value of what a traced function returned."""
    if isinstance(result, tuple | list):
        members = [to_numba(context, member) for member in result]
        return context.make_tuple(builder(), numba_type(result), members)
    if isinstance(result, Pointer | Value):
        return result.code
    if isinstance(result, int):
        return context.get_constant(types.unliteral(numba_type(result)), result)
    return context.get_dummy_value()


@cache
def result_type(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Find the type of a traced function's result by a dry run."""
    from numba.core.registry import cpu_target

    lowered = [cpu_target.target_context.get_value_type(type) for type in argument_types]
    throwaway = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), lowered), "dry_run")
    with emitting_into(ir.IRBuilder(throwaway.append_basic_block())):
        return numba_type(function(*map(from_numba, argument_types, throwaway.args)))


def register(function: Callable[..., Any], patterns: list[tuple[Any, ...]], accepts: Callable[..., bool]) -> None:
    """Have Numba trace `function`. `accepts` picks the calls while it infers types, and `patterns` while it lowers."""

    def infer(self: Any, argument_types: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if keywords or not accepts(*argument_types):
            return None
        return signature(result_type(function, tuple(argument_types)), *argument_types)

    def lower(context: Any, target: Any, call: Any, arguments: list[Any]) -> Any:
        with emitting_into(target):
            return to_numba(context, function(*map(from_numba, call.args, arguments)))

    members = {"key": staticmethod(function), "generic": infer, "prefer_literal": True}
    template = type(f"Traced_{function.__name__}", (AbstractTemplate,), members)
    infer_global(function, types.Function(template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def traced(function: Function) -> Function:
    """Let Numba code call a function, with positional arguments. Literal ints and strings arrive as Python's own.

    A function that only other traced functions call needs no mark.
    """
    register(function, [(types.VarArg(types.Any),)], lambda *_: True)
    return function


def register_operators() -> None:
    """Make the operators of Values and Pointers work in Numba code too."""

    def has_vector_or_pointer(*argument_types: Any) -> bool:
        return any(isinstance(type, VectorType | PointerType) for type in argument_types[:2])

    binary = [
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
        (PointerType, types.Integer),
    ]
    arithmetic = ("add", "sub", "mul", "truediv", "and_", "or_", "iadd", "isub", "imul")
    for name in (*arithmetic, "lt", "le", "gt", "ge", "eq", "ne"):
        register(getattr(operator, name), binary, has_vector_or_pointer)
    register(operator.neg, [(VectorType,)], has_vector_or_pointer)
    register(abs, [(VectorType,)], has_vector_or_pointer)
    register(operator.getitem, [(PointerType, types.Integer)], has_vector_or_pointer)
    register(operator.setitem, [(PointerType, types.Integer, types.Any)], has_vector_or_pointer)


register_operators()

field_getter = cache(operator.attrgetter)  # one object for each name, so that `result_type` finds it in its cache


@infer_getattr
class FieldTypes(AttributeTemplate):
    """Infers the type of `args.name` in Numba code."""

    key = ArgsType

    def generic_resolve(self, type: ArgsType, name: str) -> Any:
        return result_type(field_getter(name), (type,))


@lower_getattr_generic(ArgsType)
def lower_field(context: Any, target: Any, type: ArgsType, code: Any, name: str) -> Any:
    with emitting_into(target):
        return to_numba(context, getattr(TracedArgs(code, type), name))


@traced
def stack_array(element: str, count: int) -> Pointer:
    """Allocate uninitialised memory on the thread's stack, aligned to a cache line."""
    with builder().goto_entry_block():
        block = builder().alloca(ir.ArrayType(llvm_type(element, 1), count))
    block.align = CACHE_LINE
    return Pointer(builder().bitcast(block, BYTE_POINTER), element)
