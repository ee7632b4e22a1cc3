"""What a primitive hands to nnbench: its kernels as one native call, and the names of the routes that they take."""

from itertools import groupby
from typing import NamedTuple

from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.threads import launcher
from nnbench.plugin import Call


class Route(NamedTuple):
    """Some kernels that run one after another, under one name. docs/numba.md lists the names."""

    name: str
    kernels: list[BoundKernel]


def route_name(kernel: str, **features: object) -> str:
    """Append the features that are true, as in reorder+transpose."""
    return "+".join([kernel, *(feature for feature, is_used in features.items() if is_used)])


class NativeCall(Call):
    """Runs the routes in order. It can be called like a function, so a plug-in can build on these kernels."""

    def __init__(self, *routes: Route) -> None:
        super().__init__(launcher([kernel for route in routes for kernel in route.kernels]))
        names = [route.name for route in routes if route.kernels]
        self.kernel = " > ".join([name for name, _ in groupby(names)]) or "empty"  # equal layers are named once

    def __call__(self) -> None:
        self.run()
