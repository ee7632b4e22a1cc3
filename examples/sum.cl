/* nnbench
contract:
  supports: {alg: sum, sdt: [f32, f16, bf16], padded: false, rank: 2, axes: "0+1"}
  scratch: {partials: 64 * 4}
  launches:
    - {kernel: sum_parts, items: [64], args: [src, partials]}
    - {kernel: sum_partials, items: [1], args: [partials, dst]}
*/

// The sum of a matrix, in two launches that meet in a scratch buffer.
kernel void sum_parts(global const src_t *src, global float *partials) {
    float sum = 0;
    for (long n = get_global_id(0); n < SRC_COUNT; n += 64) sum += SRC_LOAD(SRC_NTH(n));
    partials[get_global_id(0)] = sum;
}

kernel void sum_partials(global const float *partials, global dst_t *dst) {
    float sum = 0;
    for (int part = 0; part < 64; part++) sum += partials[part];
    DST_STORE(DST_NTH(0), sum);
}
