// f64, in the terms of common.cl. Unlike every other type, it is not computed in float.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define double1 double
#define stored_f64 double
#define size_f64 8
#define widen_f64(n, v) (v)
#define narrow_f64(n, v) (v)
