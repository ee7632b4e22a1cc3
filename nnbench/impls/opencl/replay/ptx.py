"""Makes the PTX that NVIDIA's OpenCL compiler writes fit to be launched by CUDA's driver."""

import re

# OpenCL's driver tells a kernel of its launch in registers that CUDA's leaves unset. They hold, for each of the three
# axes, the number of the first group, the global offset, and the count of groups.
REGISTERS = ("0",) * 6 + ("%nctaid.x", "%nctaid.y", "%nctaid.z")
OPENCL_ONLY = {
    r"\.ptr\s*\.const": "has an argument in constant memory",
    r"\bvprintf\b": "calls printf",
    r"%envreg(9|\d\d)": "asks OpenCL's driver for a fact that CUDA's lacks",
}


class NotReplayable(Exception):
    """The message says why."""


def for_cuda(binary: bytes) -> bytes:
    """Raises NotReplayable."""
    ptx = binary.rstrip(b"\0").decode()
    for pattern, reason in OPENCL_ONLY.items():
        if re.search(pattern, ptx):
            raise NotReplayable(f"it {reason}")
    return re.sub(r"%envreg(\d)", lambda found: REGISTERS[int(found[1])], ptx).encode()


def awaits_earlier_launch(ptx: bytes, kernel: str) -> bool:
    """Whether the kernel itself waits for the launch before it to end."""
    entries = ptx.decode().split(".entry ")
    return any(entry.startswith(f"{kernel}(") and "griddepcontrol.wait" in entry for entry in entries)
