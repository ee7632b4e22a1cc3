"""A reduction with its post-ops and conversions, as one fused formula."""

from functools import partial

from nnbench.impls._peers.contract import fused_formula
from nnbench.impls.inductor.call import fused_call
from nnbench.impls.torch.contract import OPERATORS

contract = partial(fused_call, partial(fused_formula, OPERATORS))
