#include <algorithm>
#include <cmath>

/* nnbench
contract:
  supports: {alg: max, rank: 2, axes: 1, keepdims: true, padded: false, dt: f32, stag: abx}
*/
void contract(TENSORS) {
    // NaN counts as the greatest number, so that it reaches the result.
    auto is_less = [](float a, float b) { return !std::isnan(a) && !(a >= b); };
    for (long row = 0; row < SRC_DIM0; row++) {
        const float *terms = src + SRC_AT(row, 0);
        dst[DST_AT(row, 0)] = SRC_DIM1 ? *std::max_element(terms, terms + SRC_DIM1, is_less) : -INFINITY;
    }
}
