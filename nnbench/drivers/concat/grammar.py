"""Text and files become concat problems."""

import re

from nnbench.drivers.base import Driver, Headers, loaded_dims, loaded_type, require
from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.descriptors import parse_shapes
from nnbench.drivers.options import Values, all_types, declared_options
from nnbench.tensors.types import TYPES


def parse(values: Values, descriptor: str) -> Concat:
    shapes, name = parse_shapes(descriptor)
    return Concat(**values, shapes=shapes, name=name)


def infer(values: Values, headers: Headers) -> Concat:
    count = len([name for name in headers if re.fullmatch("src[0-9]+", name)])
    names = [f"src{source}" for source in range(count or 1)]
    shapes = tuple(loaded_dims(headers, name) for name in names)
    if "sdt" not in values:
        types = sorted({loaded_type(headers, name, tuple(TYPES)) for name in names})
        require(len(types) == 1, f"the sources have the data types {' and '.join(types)}, but must share one")
        values = {**values, "sdt": types[0]}
    return Concat(**values, shapes=shapes)


def default_shapes(values: Values) -> tuple[str, ...]:
    count = max(2, len(values.get("stag", ())))
    shapes = [[2, 19, 7, 5] for _ in range(count)]
    for source, shape in enumerate(shapes):
        shape[values.get("axis", 1) % 4] += 13 * source
    ragged = ":".join("x".join(map(str, shape)) for shape in shapes)
    even = ":".join(["4x32x14x14"] * count)
    return ragged, even


DRIVERS = (
    Driver(
        name="concat",
        summary="Joins tensors along one axis, converting their types and layouts.",
        descriptor_help="AxB:CxD:..., the shape of each source in logical order, then _nNAME if wanted",
        examples=(
            "--concat --stag=nChw8c:nhwc --dtag=nChw16c 2x25x7x7:2x45x7x7",
            "--concat --sdt=f32 --ddt=s8 --axis=-1 --attr-scales=msrc1:common:0.5 8x3:8x5",
        ),
        options=(all_types(*TYPES), *declared_options(Concat)),
        parse=parse,
        infer=infer,
        default_shapes=default_shapes,
    ),
)
