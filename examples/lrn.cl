/* nnbench
lrn:
  supports: {dir: [FWD_D, FWD_I], alg: across, rank: 4}
  items: [IH * IW, DST_PADDED1, MB]
*/

// Forward LRN in any type and layout whose only blocks are of channels. One work-item for each element.
kernel void lrn(TENSORS) {
    int h = get_global_id(0) / IW, w = get_global_id(0) % IW, c = get_global_id(1), n = get_global_id(2);
    float result = 0;  // in the padding of the last block
    if (c < IC) {
        float sum = 0;
        for (int m = max(c - REACH0, 0); m <= min(c + REACH1, IC - 1); m++) {
            float x = SRC_LOAD(SRC_AT(n, m, h, w));
            sum += x * x;
        }
        result = SRC_LOAD(SRC_AT(n, c, h, w)) * pow(K + ALPHA / DIVISOR * sum, -BETA);
    }
    DST_STORE(DST_AT(n, c, h, w), result);
}
