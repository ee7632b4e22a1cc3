"""The planted faults that an allowance names. Under it, the audit need not catch them."""

from nnbench.drivers.default_faults import FEW_BITS

FAULTS_BY_KIND = {
    "activations": (
        "f32 activations are off by 1e-4",
        "tanh is a cubic ratio, off by 0.02",
        f"a post-op's activation has {FEW_BITS} bits",
        "one gelu stands in for the other",
    ),
    "pow": ("pow has 14 bits", f"exp, log, pow, roots and activations have {FEW_BITS} bits"),
    "products": ("the products' operands lose bits, as in TF32", "f32 feeds h back as f16"),
    "accumulate": (
        "the accumulator has 16 bits",
        "the accumulators have 16 bits",
        "sums of blocks are kept in 16 bits",
        "sums are kept in f16",
    ),
    "intermediates": (
        "squares are taken in f16",
        "omega is rounded to 16 bits",
        "an f32 cell is carried in 16 bits",
        "the result is rounded to dst's type before the post-ops",
        "the result is rounded to dst's type between post-ops",
        "an operand is rounded to dst's type",
    ),
    "saturate-pairs": ("pairs of products saturate in 16 bits",),
    "row-shares": ("each row has its own range of h",),
    "running-sum": ("the window is a running sum",),
    "finite": (
        "NaN becomes 0",
        "rounding turns some NaNs into 0",
        "infinity becomes the greatest number",
        "max and min start from a finite number",
        "a product ends at its first 0",
        "max, on the bits, loses a NaN whose sign is set",
        "an empty reduction gives 0",
        "NaN is skipped",
        "max and min lose a NaN in the first place",
        "max and min lose a NaN in the last place",
        "infinity becomes NaN, as in a compensated sum",
        "a NaN does not reach its neighbours",
        "NaN is read as 0",
        "a post-op's max or min loses NaN",
    ),
    "flush": ("a copy flushes subnormals", "a copy loses the sign of 0", "the subnormals of an f8 are flushed"),
    "truncate": ("integers are truncated, not rounded", "the result is truncated, not rounded"),
    "wrap": ("integers wrap around", "a product wraps in 64 bits", "the least integer is its own magnitude"),
    "saturate": ("an f8 saturates",),
    "ints-as-f32": ("s32 goes through f32", "an integer product is taken in f32"),
}
# The kind of allowance that names each of these faults.
NAMED_BY = {fault: kind for kind, faults in FAULTS_BY_KIND.items() for fault in faults}
