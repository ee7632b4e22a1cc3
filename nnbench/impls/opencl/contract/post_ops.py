"""The host's side of post_ops.cl."""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.contract.post_ops import BINARY, PostOp
from nnbench.drivers.contract.problem import Contract
from nnbench.impls._post_ops import Operand, operands_of
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.indexing import Indexing, divisor
from nnbench.tensors.layout import Layout

SEVERAL_RUNS = -1


class Chain(NamedTuple):
    """What post-ops add to a program, and to the arguments of its kernels."""

    defines: dict[str, object]
    arguments: list[cl.Buffer]


def statement(op: PostOp, number: int, reads: list[str]) -> str:
    if op.name in BINARY:
        return f"y = binary_{op.name}(y, {', '.join(reads)});"
    if op.name == "sum":
        return f"y = add_old_dst(y, {reads[0]}, CONSTANTS({number}));"
    return f"y = eltwise_{op.name}(y, CONSTANTS({number}));"


def chain_defines(problem: Contract, by_op: list[list[Operand]]) -> dict[str, object]:
    parameters = {"constants": "const global Constants", "walks": "const global Walk", "starts": "const global Index"}
    statements = []
    count = 0
    for number, (op, operands) in enumerate(zip(problem.attr_post_ops, by_op, strict=True)):
        reads = []
        for operand in operands:
            parameters[f"operand{count}"] = f"const global STORED({operand.type})"
            reads.append(f"OPERAND({operand.type}, {count})")
            count += 1
        statements.append(statement(op, number, reads))
    return {
        "POST_OPS": " ".join(statements),
        "POST_OP_PARAMETERS": "".join(f", {type} *{name}" for name, type in parameters.items()),
        "POST_OP_ARGUMENTS": "".join(f", {name}" for name in parameters),
    }


def make_chain(call: ClCall, problem: Contract, results: Layout, indexing: Indexing) -> Chain:
    if not problem.attr_post_ops:
        return Chain({}, [])
    by_op = operands_of(problem, results)
    operands = [operand for own in by_op for operand in own]
    walks = []
    first_start = 0
    for _, _, starts, run, stride in operands:
        walks.append((*divisor(run), stride, first_start, starts[0] if len(starts) == 1 else SEVERAL_RUNS))
        first_start += len(starts)
    tables = (
        np.array([(op.alpha, op.beta) for op in problem.attr_post_ops], np.float32),
        indexing.table(walks),
        indexing.table(np.concatenate([[], *(operand.starts for operand in operands)])),
    )
    buffers = [call.buffers[operand.tensor] for operand in operands]
    return Chain(chain_defines(problem, by_op), [*map(call.constant, tables), *buffers])
