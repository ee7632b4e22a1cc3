"""oneDNN's reduction."""

from ctypes import c_float, c_void_p

from nnbench.drivers.contract.post_ops import BINARY
from nnbench.drivers.contract.problem import LP_NORMS, Contract
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.onednn.library import create, engine, invoke, library
from nnbench.impls.onednn.primitive import TYPE_CODES, Arg, Arguments, Memory, Primitive, memory, tensor_memory
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors
from nnbench.tensors.types import USUAL_FLOATS

REDUCTION_MAX = 0x2FFF2  # in dnnl_alg_kind_t, where the other reductions follow in this order
ALGORITHMS = {name: code for code, name in enumerate(("max", "min", "sum", "prod", "mean", *LP_NORMS), REDUCTION_MAX)}
# These are special cases of oneDNN's norms, as (algorithm, p, eps).
AS_NORMS = {"l1": ("norm_lp_power_p_sum", 1, 0), "l2": ("norm_lp_sum", 2, 0)}
# The post-ops in dnnl_alg_kind_t.
ELTWISE_ORDER = (
    *("relu", "tanh", "elu", "square", "abs", "sqrt", "linear", "soft_relu", "hardsigmoid", "logistic", "exp"),
    *("gelu_tanh", "swish", "log", "clip", "clip_v2", "pow", "gelu_erf", "round", "mish", "hardswish"),
)
BINARY_ORDER = ("add", "mul", "max", "min", "div", "sub", "ge", "gt", "le", "lt", "eq", "ne", "select")
POST_OPS = {name: code for code, name in (*enumerate(ELTWISE_ORDER, 0x20), *enumerate(BINARY_ORDER, 0x1FFF0))}
POST_OP_BASE = 32768  # DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE
OPERAND_ARGUMENTS = (2, 3)  # DNNL_ARG_SRC_1 and DNNL_ARG_SRC_2
TYPE_OF_DST = 0  # dnnl_data_type_undef


def result_memory(problem: Contract, staging: Staging, name: str) -> Memory:
    """Of dst or an operand. oneDNN's reduction leaves the axes in their places."""
    if problem.keepdims:
        return tensor_memory(staging, name)
    return memory(staging.dense(name), dims=problem.by_source_axes(problem.tensors[name].layout).dims)


def post_op_attributes(problem: Contract, staging: Staging) -> tuple[c_void_p, Arguments]:
    chain = create("post_ops_create")
    arguments: Arguments = {}
    for number, (op, names) in enumerate(zip(problem.attr_post_ops, problem.operand_names, strict=True)):
        if op.name == "sum":
            type = TYPE_CODES[op.type] if op.type else TYPE_OF_DST
            invoke("post_ops_append_sum", chain, c_float(op.alpha), int(op.beta), type)
        elif op.name in BINARY:
            operands = [result_memory(problem, staging, name) for name in names]
            function = "post_ops_append_binary_v2" if op.name == "select" else "post_ops_append_binary"
            decline_if(not hasattr(library(), f"dnnl_{function}"), f"this oneDNN has no post-op {op.name}")
            invoke(function, chain, POST_OPS[op.name], *(operand.descriptor for operand in operands))
            places = (POST_OP_BASE * (number + 1) | argument for argument in OPERAND_ARGUMENTS)
            arguments |= zip(places, operands, strict=False)
        else:
            invoke("post_ops_append_eltwise", chain, POST_OPS[op.name], c_float(op.alpha), c_float(op.beta))
    attributes = create("primitive_attr_create")
    invoke("primitive_attr_set_post_ops", attributes, chain)
    return attributes, arguments


def contract(problem: Contract, tensors: Tensors, device: Device) -> Call:
    alg, p, eps = AS_NORMS.get(problem.alg, (problem.alg, problem.p, problem.eps))
    decline_if(alg not in ALGORITHMS, f"oneDNN has no --alg={alg}")
    decline_if(alg in LP_NORMS and problem.sdt not in USUAL_FLOATS, "oneDNN has no norm of integers or of f8")
    decline_if(problem.length == 1, "oneDNN's reduction must change the shape")
    staging = Staging(tensors)
    src = tensor_memory(staging, "src")
    dst = result_memory(problem, staging, "dst")
    attributes, operands = post_op_attributes(problem, staging)
    primitive_desc = create(
        "reduction_primitive_desc_create",
        engine(),
        ALGORITHMS[alg],
        src.descriptor,
        dst.descriptor,
        c_float(p),
        c_float(eps),
        attributes,
    )
    return StagedCall(Primitive(primitive_desc, {Arg.SRC: src, Arg.DST: dst, **operands}), staging)
