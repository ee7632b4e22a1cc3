"""The bounds of a training problem. Its forward outputs have those of inference."""

from nnbench.drivers.expected import Results
from nnbench.drivers.recurrent import bound
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.drivers.training.variants import WITNESSES
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.statistical import Statistical
from nnbench.numerics.statistical_gradients import OverflowingGradients, StatisticalGradients
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.types import TYPES


def touched_by(problem: Recurrent) -> list[str]:
    names = bound.touched_by(problem)
    return [*names, "intermediates"] if TYPES[problem.gradient_type].unit < TYPES[problem.dt].unit else names


def arithmetic(problem: Recurrent, accuracy: Accuracy, rounds_to_types: bool) -> Statistical:
    running_sum = max(problem.gradient_type, accuracy.intermediates, key=lambda type: TYPES[type].unit)
    types = [problem.dt, problem.state_type, problem.gradient_type, running_sum] if rounds_to_types else ["f32"]
    # Gradients are sums of many terms, so they reach the end of f16's range sooner than states do.
    may_overflow = bound.may_overflow(problem, accuracy) or "f16" in types
    return (OverflowingGradients if may_overflow else StatisticalGradients)(accuracy, types)


RULES = bound.Rules(arithmetic, WITNESSES)


def expected(problem: Recurrent, inputs: Arrays, accuracy: Accuracy, loaded: bool) -> Results:
    forward = bound.expected(problem.inference, inputs, accuracy, loaded) if problem.prop == "TRAIN" else {}
    return forward | bound.expected(problem.replace(prop="BWD_DW"), inputs, accuracy, loaded, RULES)


def allowed_lean(problem: Recurrent, inputs: Arrays, accuracy: Accuracy) -> Arrays:
    return bound.allowed_lean(problem, inputs, accuracy, RULES)
