"""Takes a layer backward through its steps. On a GPU that is a resident or a streamed recurrence: see recurrence.cl."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.cells import RELU
from nnbench.impls.opencl.recurrent.layer import Layer, LayerArguments, View, padded
from nnbench.impls.opencl.recurrent.packer import Packer
from nnbench.impls.opencl.recurrent.plan import round_count
from nnbench.impls.opencl.recurrent.planner import ROUTES, choose_plans
from nnbench.impls.opencl.recurrent.target import Target
from nnbench.impls.opencl.training.layer import TapeArguments, TrainedLayer, gpu_pitch
from nnbench.impls.opencl.training.vector import VectorRecurrence
from nnbench.tensors.arrays import Array

RECALLING_REGISTERS = 40  # of a work-item, for what a step loads from the tape


@dataclass(frozen=True, kw_only=True)
class BackwardLayer(Layer):
    """The Elman layer that the backward pass poses as. It has no tensor but its weights."""

    trained: TrainedLayer

    @cached_property
    def packer(self) -> Packer:
        return self.trained.packer

    @property
    def tape_defines(self) -> Values:
        tape = self.trained.tape
        cell = {"STEP_KIND": int(tape.kind), "HAS_PEEPHOLES": tape.peephole_terms > 0, "HAS_ATTENTION": tape.attends}
        cell["HAS_PROJECTION"] = self.trained.projects
        return {"TRAINS": 1, "BACKWARD": 1, "SLOPES": tape.slopes, **cell}

    @property
    def tape_arguments(self) -> TapeArguments:
        return self.trained.tape_arguments

    def state(self, name: str) -> View:
        return View()

    def has(self, name: str) -> bool:
        return name == "r"

    def weights(self, name: str) -> Array:
        layer = self.trained
        p = layer.problem
        matrices = [layer.transposed("r", list(range(len(p.gates))))]
        if layer.projects:
            matrices.append(padded(layer.weights("proj").swapaxes(1, 2), layer.tape.pitch))
        return np.concatenate([padded(matrix, p.dhc, matrix.shape[2]) for matrix in matrices], 2)[:, None]

    def arguments(self, pitch: int, output_pitch: int) -> LayerArguments:
        """Every row takes every step. The cell knows the lengths from the tape."""
        return super().arguments(pitch, output_pitch)._replace(lens=None, cn=None)


def posing_problem(p: Recurrent) -> Elman:
    projects = "proj" in p.with_
    steps = round_count(p) * (2 if projects else 1) + 1
    depth = (len(p.gates) + projects) * gpu_pitch(p)
    return Elman(dt=p.dt, dir=p.dir, with_=(), act=(RELU,), t=steps, mb=p.mb, sic=depth, slc=0, dhc=p.dhc, dic=p.dhc)


def posing_layer(layer: TrainedLayer) -> BackwardLayer:
    return BackwardLayer(layer.call, posing_problem(layer.problem), 0, View(), View(), trained=layer)


def backward_target(p: Recurrent, target: Target) -> Target:
    """Gradients have no bound, so they cannot be split for the tensor cores on their way from step to step."""
    product = "fma" if p.dt == "f32" else target.product
    return target._replace(product=product, registers=target.registers - RECALLING_REGISTERS, is_backward=True)


def launch_steps_backward(layer: TrainedLayer) -> str:
    """Returns the name of the route."""
    if layer.target is None:
        VectorRecurrence(layer).launch_all()
        return "vector"
    target = backward_target(layer.problem, layer.target)
    posing = posing_layer(layer)
    plan, _ = choose_plans(posing, target)
    ROUTES[plan.kernel].recurrence(posing, target, plan, None).launch_all()
    return plan.name
