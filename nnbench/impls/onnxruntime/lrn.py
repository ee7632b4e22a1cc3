"""ONNX's LRN."""

import math

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.onnxruntime.graph import Graph
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def lrn(problem: Lrn, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.backward or problem.alg == "within", "ONNX's LRN runs only forward and across channels")
    decline_if(problem.ls % 2 == 0, "ONNX Runtime's LRN has no even window")
    decline_if(not problem.alpha or not problem.beta, "ONNX Runtime's LRN needs alpha and beta above 0")
    decline_if(0 in problem.dims, "ONNX Runtime's LRN has no empty input")
    staging = Staging(tensors)
    nchw = (problem.mb, problem.ic, 1, math.prod(problem.dims[2:]))  # it takes no other rank
    src = staging.dense("src").reshape(nchw)
    dst = staging.dense("dst").reshape(nchw)
    graph = Graph()
    parameters = {"alpha": float(problem.alpha), "beta": float(problem.beta), "bias": float(problem.k)}
    graph.node("LRN", [graph.input(src)], [graph.output(dst)], size=problem.ls, **parameters)
    return StagedCall(graph.runner(), staging)
