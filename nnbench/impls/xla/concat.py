"""Concat with its conversions, scales and changes of layout, as one fused formula."""

from functools import partial

from nnbench.impls._peers.formulas import concat_formula
from nnbench.impls.xla.call import fused_call

concat = partial(fused_call, concat_formula)
