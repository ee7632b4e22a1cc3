"""Which features a recurrent problem uses, and its weights in a library's order."""

from collections.abc import Collection

import numpy as np

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.activations import Activation, show_activations
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import Staging, aligned_zeros
from nnbench.impls._peers import decline_if
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims
from nnbench.tensors.spec import diff


def lstm_features(problem: Lstm) -> dict[str, object]:
    return {
        f"--part={problem.part}": problem.part != "full",
        "--out=scratch": "scratch" in problem.out,
        f"--couple={problem.couple}": problem.couple != "none",
        "--clip-gates=ifz": problem.clip and problem.clip_gates == "ifz",
        "--cell-clip": problem.cell_clip,
        "--proj-clip": problem.proj_clip and "proj" in problem.with_,
    }


def features(problem: Recurrent) -> list[str]:
    """List what makes the maths differ from the plain cell's. Layouts, gate orders and absent tensors do not."""
    bidirectional = problem.directions == 2
    used = {
        "--cdt": problem.cdt not in (None, problem.dt),
        f"--dir={problem.dir}": problem.dir in ("rev", "bisum"),
        **{f"--with={name}": name not in ("bias", *problem.states) for name in problem.with_},
        "--act": problem.act not in (problem.usual_act, problem.usual_act * 2),
        "--lbr=false": isinstance(problem, Gru) and not problem.lbr,
        "--clip": problem.clip,
        **(lstm_features(problem) if isinstance(problem, Lstm) else {}),
        "--stack=split": problem.stack == "split" and bidirectional and problem.l > 1,
        "--rev-out=step": problem.rev_out == "step" and problem.dir != "fwd" and problem.t > 1,
        "sic other than dic": problem.sic != problem.dic,
        "empty input": not problem.t or not problem.mb,
    }
    return [feature for feature, is_used in used.items() if is_used]


def require_features(problem: Recurrent, library: str, *offered: str) -> None:
    """Decline a problem that uses any feature beyond those `offered`. For an Elman network, see `only_activation`."""
    if problem.driver == "elman":
        offered += ("--act",)
    lacking = [feature for feature in features(problem) if feature not in offered]
    decline_if(lacking, f"{library}'s {problem.cell_name} has no {', '.join(lacking)}")


def only_activation(problem: Recurrent, library: str, names: Collection[str]) -> Activation:
    """Return an Elman network's activation. Decline it unless both directions share one that has one of the names."""
    activation = problem.act[0]
    is_offered = activation.name in names and set(problem.act) == {activation}
    decline_if(not is_offered, f"{library}'s RNN has no --act={show_activations(problem.act)}")
    return activation


def require_zero_empty_state(problem: Recurrent, library: str) -> None:
    keeps_state = "lens" in problem.with_ and problem.states.keys() & problem.with_ and problem.empty_state == "keep"
    decline_if(
        keeps_state, f"with lens and a start state, {library}'s {problem.cell_name} is that of --empty-state=zero"
    )


def reorder_gates(weight: Array, order: str, wanted: str) -> Array:
    """Take a weight whose second axis holds the gates in `order`, and put them in the `wanted` order.

    A row that follows the gates, which is a GRU's recurrent bias, stays last.
    """
    rows = [*(order.index(gate) for gate in wanted), *range(len(order), weight.shape[1])]
    return weight.take(rows, axis=1)


def gate_scales(problem: Quantisable, scales: Array, order: str) -> Array:
    """Turn int8 weights' scales [D, G, H] into [D, G * H] with the gates in that order, and [D, 1, 1] into [D, 1]."""
    if problem.scaling == "per_oc":
        scales = reorder_gates(scales, problem.gates, order)
    return scales.reshape(len(scales), -1)


def two_biases(bias: Array, order: str) -> tuple[Array, Array]:
    """Split a bias [D, rows, H], whose gates are in `order`, into that of W and that of R."""
    of_input = bias[:, : len(order)]
    of_state = np.zeros_like(of_input)
    if bias.shape[1] > len(order):
        of_state[:, order.index("n")] = bias[:, -1]
    return of_input, of_state


def one_bias(of_input: Array, of_state: Array, order: str, rows: int) -> Array:
    """Pick the gradient of a bias from those of its `two_biases`."""
    if rows == len(order):
        return of_input
    return np.concatenate([of_input, of_state[:, [order.index("n")]]], axis=1)


def stage_or_zeros(problem: Recurrent, staging: Staging, name: str, order: Dims = ()) -> Array:
    """Stage a sequence or a state for a library that wants them all. Zeros stand in for one that is absent."""
    if name in staging.tensors:
        return staging.dense(name, order)
    specs = problem.optional_inputs() | problem.possible_outputs()
    specs |= {diff(of): spec._replace(type=problem.gradient_type) for of, spec in specs.items()}
    return aligned_zeros(specs[name].dims, specs[name].type, order)
