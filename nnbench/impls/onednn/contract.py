"""oneDNN's reduction."""

from ctypes import c_float

from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import NO_ATTRIBUTES, Arg, Primitive, memory, tensor_memory
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import FLOATS

REDUCTION_MAX = 0x2FFF2  # in dnnl_alg_kind_t, where the other reductions follow in this order
ALGORITHMS = {name: code for code, name in enumerate(("max", "min", "sum", "prod", "mean", *LP_NORMS), REDUCTION_MAX)}
# These are special cases of oneDNN's norms, as (algorithm, p, eps).
AS_NORMS = {"l1": ("norm_lp_power_p_sum", 1, 0), "l2": ("norm_lp_sum", 2, 0)}


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg, p, eps = AS_NORMS.get(problem.alg, (problem.alg, problem.p, problem.eps))
    decline_if(alg not in ALGORITHMS, f"oneDNN has no --alg={alg}")
    decline_if(alg in LP_NORMS and problem.sdt not in FLOATS, "oneDNN has no norm of integers")
    decline_if(problem.length == 1, "oneDNN's reduction must change the shape")
    staging = Staging(tensors)
    src = tensor_memory(staging, "src")
    if problem.keepdims:
        dst = tensor_memory(staging, "dst")
    else:
        dst = memory(staging.dense("dst"), dims=problem.dst_layout_by_source_axes.dims)
    primitive_desc = create(
        "reduction_primitive_desc_create",
        engine(),
        ALGORITHMS[alg],
        src.descriptor,
        dst.descriptor,
        c_float(p),
        c_float(eps),
        NO_ATTRIBUTES,
    )
    return StagedCall(Primitive(primitive_desc, {Arg.SRC: src, Arg.DST: dst}), staging)
