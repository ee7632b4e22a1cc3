"""Makes traced functions, Values, Pointers and plans known to Numba."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from nnbench.impls.numba.simd.values import BYTE_POINTER, Pointer, Value, builder, emitting_into, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])
Held = TypeVar("Held")
Constant = Annotated[Held, "constant"]  # a field of a plan for whose value a kernel is compiled

SCALARS = {"bool": types.boolean, "s32": types.int32, "s64": types.int64, "f32": types.float32, "f64": types.float64}
ELEMENTS = {scalar: element for element, scalar in SCALARS.items()}


class VectorType(types.Type):
    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


class PointerType(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"{element}*")


class PlanType(types.Type):
    """A pointer to 8 bytes for each field. A field is (name, "constant" or "pointer" or "scalar", value or element)."""

    def __init__(self, fields: tuple[tuple[str, str, Any], ...]) -> None:
        self.fields = fields
        super().__init__(f"plan{fields}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"plan{hash(self.name) % 10**15}", ()


@register_model(VectorType)
@register_model(PointerType)
@register_model(PlanType)
class Model(models.PrimitiveModel):
    def __init__(self, manager: Any, type: Any) -> None:
        lowered = llvm_type(type.element, type.lanes) if isinstance(type, VectorType) else BYTE_POINTER
        super().__init__(manager, type, lowered)


class TracedPlan:
    """A plan as traced code sees it. Its fields are loaded ahead of that code's loops and branches."""

    def __init__(self, code: Any, type: PlanType) -> None:
        self._code, self._type, self._ahead = code, type, builder().block
        builder().branch(body := builder().append_basic_block())
        builder().position_at_end(body)

    def __getattr__(self, name: str) -> Any:
        for number, (field, kind, detail) in enumerate(self._type.fields):
            if field == name and kind == "constant":
                return detail
            if field == name:
                lowered = BYTE_POINTER if kind == "pointer" else llvm_type(detail, 1)
                with builder().goto_block(self._ahead):
                    code = builder().load((Pointer(self._code, "s64") + number).to(lowered))
                code.set_metadata("invariant.load", builder().module.add_metadata([]))  # so it leaves Numba's loops
                vars(self)[name] = Pointer(code, detail) if kind == "pointer" else Value(code, detail)
                return vars(self)[name]
        raise AttributeError(name)


def to_traced(type: Any, code: Any) -> Any:
    if isinstance(type, types.Literal):
        return type.literal_value
    if isinstance(type, types.BaseTuple):
        return tuple(to_traced(member, builder().extract_value(code, n)) for n, member in enumerate(type))
    if isinstance(type, PlanType):
        return TracedPlan(code, type)
    if isinstance(type, PointerType):
        return Pointer(code, type.element)
    if isinstance(type, VectorType):
        return Value(code, type.element, type.lanes)
    return None if type == types.none else Value(code, ELEMENTS[type])


def type_of(traced: Any) -> Any:
    if isinstance(traced, tuple | list):
        return types.Tuple(list(map(type_of, traced)))
    if isinstance(traced, Pointer):
        return PointerType(traced.element)
    if isinstance(traced, Value):
        return SCALARS[traced.element] if traced.lanes == 1 else VectorType(traced.element, traced.lanes)
    return types.none if traced is None else types.literal(traced)


def to_lowered(context: Any, traced: Any) -> Any:
    if isinstance(traced, tuple | list):
        members = [to_lowered(context, member) for member in traced]
        return context.make_tuple(builder(), type_of(traced), members)
    if isinstance(traced, Pointer | Value):
        return traced.code
    if isinstance(traced, int):
        return context.get_constant(types.unliteral(type_of(traced)), traced)
    return context.get_dummy_value()


@cache
def result_type(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Found by a dry run."""
    from numba.core.registry import cpu_target

    lowered = [cpu_target.target_context.get_value_type(type) for type in argument_types]
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), lowered), "dry_run")
    with emitting_into(ir.IRBuilder(scratch.append_basic_block())):
        return type_of(function(*map(to_traced, argument_types, scratch.args)))


def register(function: Callable[..., Any], patterns: list[tuple[Any, ...]], accepts: Callable[..., bool]) -> None:
    def generic(self: Any, argument_types: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if keywords or not accepts(*argument_types):
            return None
        return signature(result_type(function, tuple(argument_types)), *argument_types)

    def lower(context: Any, target: Any, call: Any, arguments: list[Any]) -> Any:
        with emitting_into(target):
            return to_lowered(context, function(*map(to_traced, call.args, arguments)))

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True}
    infer_global(function, types.Function(type(f"Traced_{function.__name__}", (AbstractTemplate,), members)))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def traced(function: Function) -> Function:
    """Numba code may call it, with positional arguments. Literal numbers and strings arrive as Python's own."""
    register(function, [(types.VarArg(types.Any),)], lambda *_: True)
    return function


def is_ours(*argument_types: Any) -> bool:
    return any(isinstance(type, VectorType | PointerType) for type in argument_types[:2])


for _name in "add sub mul truediv and_ or_ lt le gt ge eq ne iadd isub imul".split():  # noqa: SIM905
    _patterns = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    register(getattr(operator, _name), [*_patterns, (PointerType, types.Integer)], is_ours)
register(operator.neg, [(VectorType,)], is_ours)
register(abs, [(VectorType,)], is_ours)
register(operator.getitem, [(PointerType, types.Integer)], is_ours)
register(operator.setitem, [(PointerType, types.Integer, types.Any)], is_ours)


@cache
def getter(name: str) -> Callable[[Any], Any]:
    return operator.attrgetter(name)


@infer_getattr
class PlanFields(AttributeTemplate):
    key = PlanType

    def generic_resolve(self, type: PlanType, name: str) -> Any:
        return result_type(getter(name), (type,))


@lower_getattr_generic(PlanType)
def lower_field(context: Any, target: Any, type: PlanType, code: Any, name: str) -> Any:
    with emitting_into(target):
        return to_lowered(context, getattr(TracedPlan(code, type), name))


@traced
def stack(element: str, count: int) -> Pointer:
    """Memory on the thread's stack, aligned to a cache line. It starts with anything in it."""
    with builder().goto_entry_block():
        block = builder().alloca(ir.ArrayType(llvm_type(element, 1), count))
    block.align = 64
    return Pointer(builder().bitcast(block, BYTE_POINTER), element)
