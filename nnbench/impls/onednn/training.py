"""oneDNN's backward pass, alone or after its forward pass."""

from ctypes import c_void_p
from time import perf_counter

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import StagedCall, Staging
from nnbench.impls._peers import decline_if
from nnbench.impls.onednn.cells import backward_desc, forward_desc, require_offered
from nnbench.impls.onednn.library import library
from nnbench.impls.onednn.primitive import DIFF, Arg, Arguments, Primitive, in_order, preferred_memory, reordering
from nnbench.impls.onednn.stacks import MATRICES, Stack, stacked_weights, stacks_of, with_any_layout, write_weights
from nnbench.plugin import Call, Device
from nnbench.tensors.spec import diff
from nnbench.tensors.tensor import Tensors


def copy_all(sources: Arguments, targets: Arguments) -> None:
    for argument, source in sources.items():
        reordering(source, targets[argument])()


class Passes:
    """Both passes of one stack. Its matrices lie as oneDNN lays out their gradients, as an optimiser needs them."""

    def __init__(self, problem: Recurrent, stack: Stack, of_gradients: Stack) -> None:
        self.layers = stack.layers
        descriptors = with_any_layout(stack.arguments)
        # These two own the descriptors of the preferred layouts.
        self.forward_desc = forward_desc(problem, stack.direction, descriptors)
        descriptors |= {DIFF + argument: desc for argument, desc in with_any_layout(of_gradients.arguments).items()}
        self.backward_desc = backward_desc(problem, stack.direction, descriptors, self.forward_desc)
        self.inputs = stack.arguments | self.gradient_matrices(stack)
        self.gradients = of_gradients.arguments | self.gradient_matrices(stack)
        self.reorders: list[Primitive] = []
        workspace: Arguments = {Arg.WORKSPACE: preferred_memory(self.forward_desc, Arg.WORKSPACE)}
        self.forward = self.primitive(self.forward_desc, workspace)
        gradients = {DIFF + argument: gradient for argument, gradient in self.gradients.items()}
        self.backward = self.primitive(self.backward_desc, workspace | gradients)

    def gradient_matrices(self, stack: Stack) -> Arguments:
        present = MATRICES.keys() & stack.arguments.keys()
        return {argument: preferred_memory(self.backward_desc, DIFF + argument) for argument in present}

    def primitive(self, primitive_desc: c_void_p, own_arguments: Arguments) -> Primitive:
        """A matrix that this pass wants in another layout gets a reorder."""
        arguments = self.inputs | own_arguments
        for argument in MATRICES.keys() & arguments.keys():
            preferred = preferred_memory(primitive_desc, argument)
            if not library().dnnl_memory_desc_equal(preferred.descriptor, arguments[argument].descriptor):
                self.reorders.append(reordering(arguments[argument], preferred))
                arguments[argument] = preferred
        return Primitive(primitive_desc, arguments)


class Step(StagedCall):
    """TRAIN: the reorders of the weights, and both passes."""

    def __init__(self, problem: Recurrent, staging: Staging) -> None:
        self.problem = problem
        pairs = zip(stacks_of(problem, staging), stacks_of(problem, staging, diff("")), strict=True)
        self.stacks = [Passes(problem, *pair) for pair in pairs]
        self.reorder = in_order([reorder for stack in self.stacks for reorder in stack.reorders])
        self.forward = in_order([stack.forward for stack in self.stacks])
        self.backward = in_order([stack.backward for stack in reversed(self.stacks)])
        super().__init__(in_order([self.reorder, self.forward, self.backward]), staging)

    def upload(self) -> None:
        super().upload()
        for stack in self.stacks:
            copy_all(stacked_weights(self.problem, self.staging.tensors, stack.layers), stack.inputs)
            copy_all(stacked_weights(self.problem, self.staging.tensors, stack.layers, diff("")), stack.gradients)

    def download(self) -> None:
        super().download()
        tensors = self.staging.tensors
        for stack in self.stacks:
            row_major = stacked_weights(self.problem, tensors, stack.layers, diff(""))
            copy_all({argument: stack.gradients[argument] for argument in row_major}, row_major)
            write_weights(self.problem, tensors, stack.layers, diff(""), row_major)


class Backward(Step):
    """BWD_DW. A backward pass uses up the workspace, so an untimed forward pass precedes each."""

    has_workspace = False

    def upload(self) -> None:
        super().upload()
        self.reorder()
        self.has_workspace = False

    def fill_workspace(self) -> None:
        if not self.has_workspace:
            self.forward()
            self.has_workspace = True

    def evict_caches(self) -> None:
        self.fill_workspace()
        super().evict_caches()

    def seconds(self, calls: int) -> float:
        total = 0.0
        for _ in range(calls):
            self.fill_workspace()
            start = perf_counter()
            self.backward()
            total += perf_counter() - start
            self.has_workspace = False
        return total


def training(problem: Recurrent, tensors: Tensors, device: Device) -> Call:
    require_offered(problem)
    decline_if(problem.gradient_type != "f32", "oneDNN's gradients are those of --gdt=f32")
    return (Step if problem.prop == "TRAIN" else Backward)(problem, Staging(tensors))


lstm = gru = elman = training
