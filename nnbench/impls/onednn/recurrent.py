"""The forward pass of oneDNN's recurrent networks, with the weights in the layout that it asks for."""

from ctypes import c_void_p

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls.onednn.cells import forward_desc, require_offered
from nnbench.impls.onednn.primitive import NO_ATTRIBUTES, Arg, Primitive, in_order, preferred_memory, reordering
from nnbench.impls.onednn.stacks import MATRICES, Stack, stacks_of, with_any_layout
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def forward_primitive(problem: Recurrent, stack: Stack, attributes: c_void_p | None = NO_ATTRIBUTES) -> Primitive:
    primitive_desc = forward_desc(problem, stack.direction, with_any_layout(stack.arguments), attributes)
    arguments = dict(stack.arguments)
    for argument in MATRICES.keys() & arguments.keys():
        arguments[argument] = preferred_memory(primitive_desc, argument)
        reordering(stack.arguments[argument], arguments[argument], attributes)()
    if problem.prop == "FWD_D":
        arguments[Arg.WORKSPACE] = preferred_memory(primitive_desc, Arg.WORKSPACE)
    return Primitive(primitive_desc, arguments)


def recurrent(problem: Recurrent, tensors: Tensors, device: Device) -> Call:
    require_offered(problem)
    staging = Staging(tensors)
    primitives = [forward_primitive(problem, stack) for stack in stacks_of(problem, staging)]
    return StagedCall(in_order(primitives), staging)


lstm = gru = elman = recurrent
