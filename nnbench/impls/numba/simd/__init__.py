"""The vector layer, and the only code that knows of instruction sets.

A function marked `@traced` is plain Python over `Value`s and `Pointer`s, and running it emits LLVM instructions.
Numba code calls it like any other function, and gets those instructions in place. Its `for` loops unroll and its
`if`s are decided while compiling; Numba supplies the loops and branches that remain at run time.
"""
