"""The maths of each primitive, written once, on logical axes.

Each module has a `formula`, which runs over any arithmetic of `nnbench.numerics`, and a function with the primitive's
name that runs it on plain arrays, by default in float64. A protocol lists what the formula reads of a problem.
"""
