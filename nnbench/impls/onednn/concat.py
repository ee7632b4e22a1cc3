"""oneDNN's concat."""

from ctypes import c_void_p

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._peers.staging import StagedCall, Staging
from nnbench.impls.onednn.library import create, engine, invoke
from nnbench.impls.onednn.primitive import Arg, Primitive, memory, tensor_memory
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    staging = Staging(tensors)
    *sources, dst = (tensor_memory(staging, name) for name in tensors)
    arguments = {Arg.DST: dst, **dict(enumerate(sources, Arg.MULTIPLE_SRC))}
    attributes = create("primitive_attr_create")
    for source, scale in problem.attr_scales:
        invoke("primitive_attr_set_scales_mask", attributes, Arg.MULTIPLE_SRC + source, 0)
        arguments[Arg.ATTR_SCALES | Arg.MULTIPLE_SRC + source] = memory(np.array([scale], np.float32))
    descriptors = (c_void_p * len(sources))(*(source.descriptor for source in sources))
    description = create(
        "concat_primitive_desc_create", engine(), dst.descriptor, len(sources), problem.axis, descriptors, attributes
    )
    return StagedCall(Primitive(description, arguments), staging)
