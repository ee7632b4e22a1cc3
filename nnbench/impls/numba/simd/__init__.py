"""The vector layer: a small tracing front end to LLVM, and the only code that knows of instruction sets.

A function marked `@traced` is plain Python over `Value`s and `Pointer`s, and running it emits LLVM instructions.
Numba code calls it like any other function, and gets those instructions inlined. Its Python loops are unrolled and
its `if`s are decided at compile time. Loops and branches that remain at run time come from `control`, or from the
Numba code around it. docs/numba.md has a worked example.
"""
