"""Wrong LSTMs."""

from functools import partial

import numpy as np

from nnbench.drivers.faults import Fault, with_options, with_rules
from nnbench.drivers.lstm import faulty_cells as cells
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent import faults
from nnbench.drivers.recurrent.faulty_steps import misled_by, reset_after_sixteen
from nnbench.drivers.recurrent.mistakes import editing, gives, has, is_f32, swapping, with_cell, with_loop, zeroing
from nnbench.drivers.recurrent.scales import has_wide_cell
from nnbench.numerics import functions
from nnbench.tensors.arrays import Array

CHOICES = {
    "gates": ("ifzo", "iofz", "ifoz"),
    "couple": ("none", "cifg", "onnx", "cldnn"),
    "clip_gates": ("ifzo", "ifz"),
}
conventions = partial(faults.conventions, own_choices=CHOICES)


def forget_bias_added(p: Lstm, bias: Array) -> Array:
    wide = bias.astype(np.float64)
    wide[:, p.gates.index("f")] += 1
    return wide


def shows_cell(p: Lstm) -> bool:
    """Behind a gate that is not wide open, the gate's own rounding would explain as much."""
    can_seal = p.has_bounded_state and not p.clip and not p.cell_clip and has("bias", "c0")(p)
    return bool(has_wide_cell(p) and can_seal and gives("cn")(p))


FAULTS = [
    *faults.FAULTS,
    *(Fault("ORDER", f"gates {a} and {b} are swapped", swapping(a, b)) for a, b in ("if", "fz", "zo", "io")),
    Fault(
        "ORDER", "only the bias is in another gate order", editing("b.", lambda p, b: b[:, [0, 3, 1, 2]]), has("bias")
    ),
    Fault("ORDER", "the peepholes f and o are swapped", editing("peep.", lambda p, x: x[:, [0, 2, 1]]), has("peep")),
    Fault("ORDER", "G and Q are swapped", with_options(act=lambda p: (p.act[0], p.act[2], p.act[1], *p.act[3:]))),
    Fault("ATTR", "1 is added to the forget bias", editing("b.", forget_bias_added), has("bias")),
    Fault("ATTR", "the peepholes are ignored", zeroing("peep."), has("peep")),
    Fault("ATTR", "the input gate has no peephole", zeroing("peep.", lambda p: np.s_[:, 0]), has("peep")),
    Fault("ATTR", "the output gate's peephole sees the old cell", with_cell(cells.OldCellAtOutputGate), has("peep")),
    Fault("ATTR", "the projection's bias is ignored", zeroing("projb."), has("projb")),
    Fault("ATTR", "clip skips the output gate", with_options(clip_gates="ifz"), lambda p: p.clip),
    Fault("ATTR", "clip limits the cell too", with_cell(cells.ClippedCell), lambda p: p.clip),
    Fault("ATTR", "the cell's clip is ignored", with_options(cell_clip=0), lambda p: p.cell_clip),
    Fault("ATTR", "the projection's clip is ignored", with_options(proj_clip=0), lambda p: p.proj_clip),
    Fault(
        "ATTR",
        "clips have no lower limit",
        with_rules(clamp=lambda p, x, limit: np.minimum(x, limit)),
        lambda p: p.cell_clip or p.proj_clip,
    ),
    Fault(
        "ATTR",
        "the gates are not coupled",
        with_options(couple="none"),
        lambda p: p.couple != "none" and "scratch" not in p.out,
    ),
    Fault("ATTR", "the norm's gain is ignored", editing("ln.", lambda p, x: np.ones_like(x)), has("ln")),
    Fault("ATTR", "the bias is inside the norm", with_cell(cells.BiasInsideNorm), has("ln", "bias")),
    Fault("ATTR", "the norm does not subtract the mean", with_rules(normalise=cells.uncentred), has("ln")),
    Fault("ATTR", "the variance is divided by H - 1", with_rules(normalise=cells.sample_variance), has("ln")),
    Fault(
        "ATTR",
        "the norm's epsilon is 1e-5",
        with_rules(normalise=lambda p, x, eps: functions.normalise(x, 1e-5)),
        has("ln"),
    ),
    Fault("SEQ", "c is reset after 16 steps", with_loop(misled_by(reset_after_sixteen)), lambda p: p.t > 16),
    Fault("INIT", "c0 is ignored", zeroing("c0"), lambda p: "c0" in p.inputs),
    Fault("INIT", "the second direction has no c0", zeroing("c0", lambda p: np.s_[:, 1]), lambda p: p.directions > 1),
    Fault("TAIL", "the projection loses its last column", zeroing("proj.", lambda p: np.s_[..., -1]), has("proj")),
    Fault("TAIL", "cell 5 of each 16 is never updated", with_cell(cells.FrozenLane), lambda p: p.dhc > 5),
    Fault("NARROW", "an f32 cell is carried in 16 bits", with_cell(cells.NarrowCell), shows_cell),
    Fault("NARROW", "f32 keeps 11 bits of c", with_cell(cells.ShortCell), is_f32),
    Fault(
        "RANGE",
        "the cell is limited to 1024",
        with_options(cell_clip=1024),
        lambda p: has("c0")(p) and gives("cn")(p) and p.has_bounded_state and not p.cell_clip and 0 < p.t <= 4,
        probed=False,
    ),
    Fault(
        "ZEROS",
        "the norm lacks its epsilon",
        with_rules(normalise=lambda p, x, eps: functions.normalise(x, 0)),
        lambda p: has("ln")(p) and p.t,
        probed=False,
    ),
]
