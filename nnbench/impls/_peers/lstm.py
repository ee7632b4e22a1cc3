"""Which features an LSTM problem uses, and its weights in a library's order."""

from nnbench.drivers.lstm.activations import USUAL
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._arrays.staging import Staging, aligned_zeros
from nnbench.impls._peers import decline_if
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Dims
from nnbench.tensors.tensor import Tensor


def features(problem: Lstm) -> list[str]:
    """List what makes the maths differ from a plain LSTM's. Layouts, gate orders and absent tensors do not."""
    given = problem.with_
    bidirectional = problem.directions == 2
    used = {
        f"--part={problem.part}": problem.part != "full",
        "--out=scratch": "scratch" in problem.out,
        "--cdt": problem.cdt not in (None, problem.dt),
        f"--dir={problem.dir}": problem.dir in ("rev", "bisum"),
        **{f"--with={name}": name in given for name in ("peep", "proj", "projb", "ln", "lens")},
        "--act": problem.act not in (USUAL, USUAL * 2),
        f"--couple={problem.couple}": problem.couple != "none",
        "--clip": problem.clip,
        "--clip-gates=ifz": problem.clip and problem.clip_gates == "ifz",
        "--cell-clip": problem.cell_clip,
        "--proj-clip": problem.proj_clip and "proj" in given,
        "--stack=split": problem.stack == "split" and bidirectional and problem.l > 1,
        "--rev-out=step": problem.rev_out == "step" and problem.dir != "fwd" and problem.t > 1,
        "sic other than dic": problem.sic != problem.dic,
        "empty input": not problem.t or not problem.mb,
    }
    return [feature for feature, is_used in used.items() if is_used]


def require_features(problem: Lstm, library: str, *offered: str) -> None:
    """Decline a problem that uses any feature beyond those `offered`."""
    lacking = [feature for feature in features(problem) if feature not in offered]
    decline_if(lacking, f"{library}'s LSTM has no {', '.join(lacking)}")


def reorder_gates(tensor: Tensor, order: str, wanted: str) -> Array:
    """Read a weight whose second axis holds the gates in `order`, and put them in the `wanted` order."""
    return tensor.read().take([order.index(gate) for gate in wanted], axis=1)


def stage_or_zeros(problem: Lstm, staging: Staging, name: str, order: Dims = ()) -> Array:
    """Stage a sequence or a state for a library that wants them all. Zeros stand in for one that is absent."""
    if name in staging.tensors:
        return staging.dense(name, order)
    spec = problem.replace(with_=(*problem.with_, "h0", "c0"), out=("dst", "hn", "cn")).tensors[name]
    return aligned_zeros(spec.dims, spec.type, order)
