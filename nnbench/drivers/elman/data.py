"""What is an Elman network's own in its generated data."""

from nnbench.drivers.recurrent.data import SATURATING_STRENGTHS, Data
from nnbench.drivers.recurrent.scales import Gains, steepness
from nnbench.drivers.recurrent.weights import Weights


class ElmanWeights(Weights):
    def gains(self) -> Gains:
        """No gate damps the feedback, so a gain of 1 would be the edge of chaos."""
        slope = steepness(self.problem.act)
        if self.problem.has_bounded_state:
            return Gains(from_below=1.2 / slope, recurrence=0.7 / slope)
        return Gains(from_below=0.75 / slope, recurrence=0.6 / slope)


class ElmanData(Data):
    weights_type = ElmanWeights

    def saturating_strengths(self) -> list[float]:
        """Nothing multiplies the state, so even under a ReLU it grows only as much as the input."""
        return SATURATING_STRENGTHS
