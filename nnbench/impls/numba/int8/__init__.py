"""The LSTM and the GRU with s8 weights. They are the scans of floats, whose GEMMs first turn their operand to codes.

docs/numba-recurrent.md tells how they work.
"""

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls.numba.call import NativeCall
from nnbench.impls.numba.int8.scans import SCANS
from nnbench.impls.numba.int8.weights import Int8Weights
from nnbench.impls.numba.recurrent.choices import decompose
from nnbench.impls.numba.recurrent.layers import decomposed_call
from nnbench.plugin import Device
from nnbench.tensors.tensor import Tensors


def quantised(problem: Quantisable, tensors: Tensors, _: Device) -> NativeCall:
    return decomposed_call(problem, tensors, decompose(problem), SCANS, Int8Weights) if problem.mb else NativeCall()


lstm = gru = quantised
