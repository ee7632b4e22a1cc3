"""A user's kernels in a source file: OpenCL, C, C++ or CUDA. docs/source-files.md tells how to write one."""
