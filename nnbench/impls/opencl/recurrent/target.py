"""What a layer's kernels may use of the device."""

import math
from typing import NamedTuple

from nnbench.impls.opencl.levels import HOPPER, SM80, SM90
from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.impls.opencl.recurrent.operands import Product

NVIDIA_REGISTERS = 255
EMULATED_UNITS = 8  # few, so that small problems reach the loops over bands and tiles


class Target(NamedTuple):
    product: Product  # the best that may be used; where there is wgmma, there is mma too
    units: int  # groups that surely run together
    local_bytes: int
    max_items: int  # in a group
    registers: int  # of a work-item
    may_wait: bool  # groups may wait for each other
    has_ptx: bool
    is_backward: bool = False  # the kernels are those of training's backward pass

    @property
    def is_emulated(self) -> bool:
        """Whether slow standard OpenCL stands in for the tensor cores, as it does in tests."""
        return self.product != "fma" and not self.has_ptx


def suits_tensor_cores(layer: Layer) -> bool:
    """An f32 h is split into f16 planes with a fixed scale, so it needs a bound. Codes are not split."""
    p = layer.problem
    cell = layer.cell
    return p.dt != "f32" or p.family == "int8" or cell.part == "gemm" or math.isfinite(cell.reach)


def target_for(layer: Layer) -> Target | None:
    """None where the layer is for the vector route."""
    device = layer.call.device
    knobs = device.knobs("lstm", **layer.facts, ptx=device.ptx)
    uses_tensor_cores = knobs["TENSOR"] and suits_tensor_cores(layer)
    if not layer.problem.t or (knobs["VECTOR"] and not uses_tensor_cores):
        return None
    target = Target(
        product="fma",
        units=max(1, device.compute_units // knobs["UNITS_PER_GROUP"]),
        local_bytes=device.local_bytes,
        max_items=device.max_group_size,
        registers=knobs["REGISTERS"],
        may_wait=layer.call.may_wait and bool(knobs["WAITS"]),
        has_ptx=bool(device.ptx),
    )
    if not uses_tensor_cores:
        return target
    uses_wgmma = knobs["WGMMA"] and device.ptx in (0, HOPPER)
    target = target._replace(product="wgmma" if uses_wgmma else "mma")
    if not target.is_emulated:
        return target
    level = SM90 if uses_wgmma else SM80
    return target._replace(
        units=EMULATED_UNITS, local_bytes=level.local_bytes, registers=NVIDIA_REGISTERS, may_wait=False
    )
