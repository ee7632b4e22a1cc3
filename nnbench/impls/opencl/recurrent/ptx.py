"""Builds a program again from edited PTX, for what NVIDIA's OpenCL compiler cannot be told."""

from functools import cache

import pyopencl as cl


def rebuilt(program: cl.Program, ptx: bytes) -> cl.Program:
    """The assembler is told that a group has its multiprocessor to itself.

    Otherwise it ignores setmaxnreg, and saves registers for further groups by waiting for each load in turn.
    """
    ptx = ptx.replace(b".reqntid", b".minnctapersm 1 .reqntid")
    built: cl.Program = cl.Program(program.context, program.devices, [ptx]).build()
    return built


@cache
def for_lone_groups(program: cl.Program) -> cl.Program:
    """NVIDIA's binaries are PTX."""
    return rebuilt(program, program.binaries[0])


@cache
def retargeted(program: cl.Program) -> cl.Program:
    """For the target sm_90a, which wgmma needs. The kernels hide in comments what only that target may hold."""
    ptx = program.binaries[0].replace(b"//sm_90a ", b"").replace(b".target sm_90", b".target sm_90a")
    return rebuilt(program, ptx)
