"""The arithmetics over which a primitive's formula runs.

| Arithmetic | Each value is | It gives |
|---|---|---|
| `Exact` | a float64 array | the reference |
| `Emulated` | an f32 array, rounded as a correct kernel might | the correct variants of the audit |
| `WorstCase` | the reference, with the largest error that `Accuracy` allows | the bound |
| `Intervals` | the reference, with the set of numbers that a kernel may hold | the bound of post-ops |
| `Statistical` | the reference, with the square of a bound on its error | the bound of a recurrent network |
| `Overflowing` | the same, with where it may be infinite | that of a network whose state can explode |
| `StatisticalGradients` | as in `Statistical` | the bound of a recurrent network's gradients |
| `Tape` | a value of any of these, with how its gradient passes back | the backward pass of a formula |

A formula sees only `Value`, which hands each operation to its arithmetic. docs/verdicts.md has the rules as formulas.
"""
