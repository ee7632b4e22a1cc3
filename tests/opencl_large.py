"""A plug-in that gives small problems the OpenCL kernels that a GPU's rules keep for large ones."""

from dataclasses import replace

from nnbench.impls import opencl
from nnbench.impls.opencl.contract import contract
from nnbench.impls.opencl.knobs import Knobs
from nnbench.impls.opencl.lrn import lrn

__all__ = ["contract", "lrn", "open_device"]
supports = {"contract": {"attr-post-ops": "any"}}

KNOBS = {"contract_folds": {"GROUP": 64}, "lrn_walk": {"SPREAD": 4}}


def open_device(engine):
    return replace(opencl.open_device(engine), knobs=Knobs("gpu", "", "", KNOBS))
