"""Cells whose forward pass is right, and whose gradient has one thing wrong."""

from nnbench.drivers.lstm.faulty_cells import RemembersOldCell
from nnbench.drivers.training.mistakes import detached, with_gradient_of
from nnbench.numerics.value import Value
from nnbench.ref.cells import plus
from nnbench.ref.gru import GruCell
from nnbench.ref.lstm import LstmCell


def without_peephole_terms(gates: str) -> type[LstmCell]:
    class Blind(LstmCell):
        def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
            return super().preactivation(gate, sums, detached(c) if gate in gates else c)

    return Blind


class OldCellInPeepholeGradient(RemembersOldCell):
    def preactivation(self, gate: str, sums: Value, c: Value) -> Value:
        stand_in = super().preactivation(gate, sums, with_gradient_of(self.old_c, c))
        return with_gradient_of(super().preactivation(gate, sums, c), stand_in)


class NewCellInForgetGradient(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        right = super().new_cell(f, c, i, z)
        return with_gradient_of(right, f * with_gradient_of(right, c) + i * z)


class UndampedCellGradient(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        return with_gradient_of(super().new_cell(f, c, i, z), f * detached(c) + c + i * z)


class UncoupledGradient(LstmCell):
    def new_cell(self, f: Value, c: Value, i: Value, z: Value) -> Value:
        if self.problem.couple == "onnx":
            return super().new_cell(detached(f), c, i, z)
        return super().new_cell(f, c, detached(i), z)


class NoDirectPath(GruCell):
    def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
        return super().blend(keep, detached(h), candidate)


class UngatedCandidateGradient(GruCell):
    """R and h get the candidate's gradient as if there were no reset gate."""

    def after_reset(self, reset: Value, h: Value) -> Value:
        if self.problem.lbr:
            product = plus(self.times_r_of_n(h), self.recurrent_bias)
            stand_in = reset * detached(product) + product
        else:
            stand_in = self.times_r_of_n(with_gradient_of(h, reset * detached(h) + h))
        return with_gradient_of(super().after_reset(reset, h), stand_in)


class UnattendedGradient(GruCell):
    """oneDNN's AUGRU: h and the candidate get their gradients by u, not (1 - a) u, and a gets one more u (1 - u)."""

    def attend(self, update: Value, attention: Value) -> Value:
        u = detached(update)
        self.update_gate = u
        stand_in = (1 - detached(attention)) * update - attention * (u * u * (1 - u))
        return with_gradient_of(super().attend(update, attention), stand_in)

    def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
        stand_in = self.update_gate * h + (1 - self.update_gate) * candidate + keep * detached(h - candidate)
        return with_gradient_of(super().blend(keep, h, candidate), stand_in)
