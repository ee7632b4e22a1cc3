"""oneDNN's concat."""

from ctypes import c_void_p

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.concat import changes_layout
from nnbench.impls.onednn.library import create, engine, invoke
from nnbench.impls.onednn.primitive import Arg, Arguments, Primitive, memory, tensor_memory
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors

COMMON_SCALE = 0  # the mask of a scale that varies along no axis


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    staging = Staging(tensors)
    *sources, dst = (tensor_memory(staging, name) for name in tensors)
    decline_if(staging.copies and changes_layout(problem), "oneDNN has no name for one of the layouts to convert")
    arguments: Arguments = {Arg.DST: dst}
    for index, source in enumerate(sources):
        arguments[Arg.MULTIPLE_SRC + index] = source
    attributes = create("primitive_attr_create")
    for index, scale in problem.attr_scales:
        argument = Arg.MULTIPLE_SRC + index
        invoke("primitive_attr_set_scales_mask", attributes, argument, COMMON_SCALE)
        arguments[Arg.ATTR_SCALES | argument] = memory(np.array([scale], np.float32))
    descriptors = (c_void_p * len(sources))(*(source.descriptor for source in sources))
    primitive_desc = create(
        "concat_primitive_desc_create", engine(), dst.descriptor, len(sources), problem.axis, descriptors, attributes
    )
    return StagedCall(Primitive(primitive_desc, arguments), staging)
