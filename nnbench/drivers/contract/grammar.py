"""Text and files become contract problems."""

from dataclasses import replace

from nnbench.drivers.base import Driver, Headers, loaded_dims, loaded_type, require
from nnbench.drivers.contract.problem import CONTRACT_TYPES, LP_NORMS, Contract
from nnbench.drivers.descriptors import parse_shapes
from nnbench.drivers.options import Values, all_types, declared_options
from nnbench.errors import InvalidCase
from nnbench.tensors.layout import Dims, show_dims

ALL_TYPES = all_types(*CONTRACT_TYPES)


def reduced_axes(src: Dims, dst: Dims) -> Dims:
    require(len(dst) == len(src), f"dst has rank {len(dst)}, but src has rank {len(src)}")
    axes = tuple(axis for axis in range(len(src)) if src[axis] != dst[axis])
    require(all(dst[axis] == 1 for axis in axes), f"each size of dst {show_dims(dst)} must be 1 or that of src")
    require(axes, "src and dst have the same shape; --axes=none is the way to reduce nothing")
    return axes


def parse(values: Values, descriptor: str) -> Contract:
    shapes, name = parse_shapes(descriptor)
    if len(shapes) > 2:
        raise ValueError("expected one shape, or SRC:DST")
    if len(shapes) == 2:
        values = {**values, "axes": reduced_axes(*shapes)}
    return Contract(**values, dims=shapes[0], name=name)


def with_benchdnns_types(values: Values) -> Values:
    """There dst is f32 whatever src is. --dt, which benchdnn lacks, stands for both."""
    given = {key: value for key, value in values.items() if key != "dt"}
    return {"sdt": values["dt"], "ddt": values["dt"], **given} if "dt" in values else {"ddt": "f32", **given}


def parse_reduction(values: Values, descriptor: str) -> Contract:
    problem = parse(with_benchdnns_types(values), descriptor)
    if problem.alg in LP_NORMS and problem.p < 1:
        raise InvalidCase("a norm needs p >= 1")
    return problem


def infer(values: Values, headers: Headers) -> Contract:
    dims = loaded_dims(headers, "src")
    sdt = values.get("sdt") or loaded_type(headers, "src", CONTRACT_TYPES)
    return Contract(**{**values, "sdt": sdt}, dims=dims)


CONTRACT = Driver(
    name="contract",
    summary="Reduces a tensor over any of its axes.",
    descriptor_help="AxBxC, the shape of src in logical order; or SRC:DST, which sets the axes; then _nNAME if wanted",
    examples=(
        "--contract --alg=sum,max --axes=1+3 5x5x5x5",
        "--contract --alg=mean --dt=f16 --stag=nChw16c 2x40x7x7:2x40x1x1",
    ),
    options=(ALL_TYPES, *declared_options(Contract)),
    parse=parse,
    infer=infer,
    default_shapes=lambda _: ("3x19x7x5", "4x32x28x28"),
)
REDUCTION = replace(
    CONTRACT,
    name="reduction",
    summary="benchdnn's name for --contract, with f32 as the default of --ddt.",
    examples=("--reduction --alg=norm_lp_sum --p=2 --eps=0.5 10x16x32:10x1x32",),
    options=(replace(ALL_TYPES, sets=(), help="The default of both --sdt and --ddt."), *declared_options(Contract)),
    parse=parse_reduction,
    infer=lambda values, headers: infer(with_benchdnns_types(values), headers),
    primitive="contract",
)
DRIVERS = (CONTRACT, REDUCTION)
