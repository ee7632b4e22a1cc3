/* nnbench
contract:
  supports: {alg: sum, rank: 2, axes: 1, keepdims: true, padded: false, dt: [f32, f16, bf16]}
*/
void contract(TENSORS) {
    for (long row = 0; row < SRC_DIM0; row++) {
        float sum = 0;
        for (long column = 0; column < SRC_DIM1; column++) sum += SRC_LOAD(SRC_AT(row, column));
        DST_STORE(DST_AT(row, 0), sum);
    }
}
