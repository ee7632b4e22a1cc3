"""Problems whose descriptor is one shape, and the grammar that they get for free."""

import inspect
import math
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

from nnbench.drivers.base import Driver, Headers, Problem, loaded_dims, loaded_type, require
from nnbench.drivers.descriptors import parse_shapes
from nnbench.drivers.options import Values, declared_options, flag_of
from nnbench.errors import Invalid, Unsupported, UsageError
from nnbench.tensors.layout import Dims, make_layout, show_dims
from nnbench.tensors.spec import Role, TensorSpec
from nnbench.tensors.types import USUAL_TYPES

# For each element: the formula runs on whole tensors, and holds about a dozen float64 arrays at once.
FORMULA_BYTES = 12 * 8


def mistake_in(function: Callable[..., Any], error: Exception) -> str:
    """Describe an error in a user's function, with the last line that it passed in that function's file."""
    code = getattr(function, "__code__", None)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if code and frame.filename == code.co_filename]
    place = f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
    if isinstance(error, LookupError | AssertionError):  # their messages do not stand alone
        return f"{place}{error!r}"
    return f"{place}{error}"


@dataclass(frozen=True, kw_only=True)
class ShapedProblem(Problem):
    """A subclass gives `driver`, its options and `describe_tensors`. Its docstring is the driver's help."""

    default_shapes: ClassVar[tuple[str, ...]] = ("3x19", "8x1000")  # they run where no descriptor is given

    dims: Dims

    def __post_init__(self) -> None:
        """Try the user's methods at once, so that a mistake in them is bad usage wherever the problem comes from."""
        try:
            self.validate()
            check_tensors(self.tensors)
        except (Invalid, Unsupported):
            return  # whoever runs the problem reports this
        except Exception as error:
            mistake = mistake_in(self.describe_tensors, error)
            raise UsageError(f"{mistake}, in validate or describe_tensors for {self}") from None

    def descriptor(self) -> str:
        return show_dims(self.dims)

    def validate(self) -> None:
        """Every problem is valid, unless a subclass says otherwise."""

    @property
    def trivial(self) -> bool:
        return False

    @property
    def reference_bytes(self) -> int:
        return FORMULA_BYTES * max(math.prod(spec.dims) for spec in self.tensors.values())


def check_tensors(tensors: object) -> None:
    if not isinstance(tensors, dict) or not all(isinstance(spec, TensorSpec) for spec in tensors.values()):
        raise TypeError('describe_tensors must return a dict such as {"src": tensor(...)}')
    if all(spec.role != "output" for spec in tensors.values()):
        raise ValueError('describe_tensors gives no tensor the role "output"')


def tensor(type: str, dims: Dims, role: Role = "input", tag: str = "abx", updated: bool = False) -> TensorSpec:
    """Describe a tensor. The default layout is dense, with the last axis innermost.

    An output that is `updated` holds data before the call, which the formula gets as the input old_NAME.
    """
    require(role == "output" or not updated, "only an output can be updated")
    require(type in USUAL_TYPES, f"{type!r} is no data type; expected one of {', '.join(USUAL_TYPES)}")
    require(role in get_args(Role), f"{role!r} is no role; expected one of {', '.join(get_args(Role))}")
    require(dims, "a tensor has at least one axis")
    return TensorSpec(type, make_layout(tuple(dims), tag), role, is_updated=updated)


def shaped_driver(problem_type: type[ShapedProblem]) -> Driver:
    options = declared_options(problem_type)

    def parse(values: Values, descriptor: str) -> Problem:
        shapes, name = parse_shapes(descriptor)
        if len(shapes) > 1:
            raise ValueError("expected one shape, such as 8x1000")
        return problem_type(**values, dims=shapes[0], name=name)

    def main_array(values: Values, headers: Headers) -> str:
        """Find the array whose shape, as the descriptor, gives every input the shape that it has in the file."""
        for name in headers:
            with suppress(Invalid):
                problem = problem_type(**values, dims=loaded_dims(headers, name))
                problem.validate()
                shapes = {each: headers[each].dims for each in problem.inputs.keys() & headers.keys()}
                if name in shapes and all(problem.inputs[each].dims == dims for each, dims in shapes.items()):
                    return name
        return "src" if "src" in headers else next(iter(headers), "src")

    def infer(values: Values, headers: Headers) -> Problem:
        main = main_array(values, headers)
        dims = loaded_dims(headers, main)
        if "dt" not in values and any(option.key == "dt" for option in options):
            values = {**values, "dt": loaded_type(headers, main)}
        return problem_type(**values, dims=dims)

    return Driver(
        name=problem_type.driver,
        summary=inspect.cleandoc(problem_type.__doc__ or "").partition("\n")[0],
        descriptor_help="AxBxC, a shape in logical order, then _nNAME if wanted",
        examples=(f"{flag_of(problem_type.driver)} {problem_type.default_shapes[-1]}",),
        options=options,
        parse=parse,
        infer=infer,
        default_shapes=lambda values: problem_type.default_shapes,
    )
