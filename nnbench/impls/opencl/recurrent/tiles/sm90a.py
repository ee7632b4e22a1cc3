"""Builds programs for the target sm_90a, which wgmma needs and NVIDIA's OpenCL compiler cannot be asked for."""

from functools import cache

import pyopencl as cl


@cache
def retargeted(program: cl.Program) -> cl.Program:
    """NVIDIA's binaries are PTX. The kernels hide in comments what only the target sm_90a may hold."""
    ptx = program.binaries[0].replace(b"//sm_90a ", b"").replace(b".target sm_90", b".target sm_90a")
    ptx = ptx.replace(b".reqntid", b".minnctapersm 1 .reqntid")  # else the assembler ignores setmaxnreg
    built: cl.Program = cl.Program(program.context, program.devices, [ptx]).build()
    return built
