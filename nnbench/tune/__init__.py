"""`nnbench tune`: a search over the knobs of the OpenCL kernels."""
