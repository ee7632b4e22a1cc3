"""Concat with its conversions, scales and changes of layout, as one fused formula."""

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall
from nnbench.impls._arrays.jax import JaxDevice
from nnbench.impls._peers.formulas import as_stored, changes_blocks, concat_formula, stored_concat_formula
from nnbench.impls.xla.call import fused_call
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: JaxDevice) -> ArrayCall:
    if changes_blocks(problem):
        return fused_call(stored_concat_formula, problem, as_stored(tensors), device)
    return fused_call(concat_formula, problem, tensors, device)
