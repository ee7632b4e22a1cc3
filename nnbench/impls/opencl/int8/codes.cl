// What vector.cl does otherwise if it is QUANTISED. The cells' update is that of floats.
//
// TILED  tiles.cl makes the products, in launches of its own. Otherwise a group is one work-item of 16 lanes.

#include "coding.cl"

#define SCHEME_ARGUMENTS , const Scheme scheme, global float *all_codes
#define OPERAND_OF(values) codes

// A column's weights are pairs of s8. After them come its scale and its offset, each as two halves.
#define TRAILER 4

INLINE int packed_depth(int depth) { return (depth + 1) / 2 + TRAILER; }

// Groups that share rows each encode a copy, which spares a launch in every step.
INLINE Matrix own_codes(const Layer p, global float *all_codes, int h_pitch) {
    long pitch = max(h_pitch, p.pitch);
    long copy = get_group_id(0) * p.directions + get_group_id(2);
    return (Matrix){all_codes + copy * p.rows * pitch, pitch};
}

#if TILED
INLINE void encode_for_group(const Layer p, global const int *lens, Scheme scheme, int step, Matrix values, int width,
                             Range rows, Matrix codes) {}

INLINE void multiply_tile(Matrix x, Weights w, int depth, Matrix out, int row, int rows, int gate, int gates) {}
#else
INLINE void encode_for_group(const Layer p, global const int *lens, Scheme scheme, int step, Matrix values, int width,
                             Range rows, Matrix codes) {
    Operand operand = {values.values, values.pitch, width, get_group_id(2), step};
    Coding coding = scheme.fixed;
    if (scheme.levels) coding = coding_within(scheme, measure_rows(p, lens, scheme, operand, 0, 1));
    for (int row = rows.first; row < rows.end; row++) {
        int live = live_width(p, lens, scheme, operand, row);
        encode_row(coding, operand, row, live, codes.values + row * codes.pitch, codes.pitch);
    }
}

// Two products for each of eight columns. AVX2's instruction for bytes would saturate; that for s16 is exact.
INLINE int8 multiply_pairs(short16 weights, int pair) {
#if CPU_BUILTINS && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddwd256)
    return __builtin_ia32_pmaddwd256(weights, as_short16((int8)pair));
#else
    short2 codes = as_short2(pair);
    return CONVERT(int, 8, weights.even) * (int)codes.x + CONVERT(int, 8, weights.odd) * (int)codes.y;
#endif
}

INLINE Floats join_halves(Weights at) {
    return as_float16(CONVERT(uint, 16, VLOAD(16, at)) | CONVERT(uint, 16, VLOAD(16, at + BLOCK)) << 16);
}

INLINE void multiply_tile(Matrix x, Weights w, int depth, Matrix out, int row, int rows, int gate, int gates) {
    long quarter_stride = SPAN == 1 ? out.pitch / 4 : BLOCK;
    int pairs = depth - TRAILER;
    int8 sums[ROWS][4][2];
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int g = 0; g < 4; g++) sums[r][g][0] = sums[r][g][1] = 0;
    for (long k = 0; k < pairs; k++)
        UNROLL for (int g = 0; g < 4; g++) {
            if (g >= gates) continue;
            global const char16 *bytes = (global const char16 *)(w + ((long)(gate + g) * depth + k) * BLOCK);
            short16 low = CONVERT(short, 16, bytes[0]);
            short16 high = CONVERT(short, 16, bytes[1]);
            UNROLL for (int r = 0; r < ROWS; r++) {
                if (r >= rows) continue;
                int pair = as_int(x.values[(row + r) * x.pitch + k]);
                sums[r][g][0] += multiply_pairs(low, pair);
                sums[r][g][1] += multiply_pairs(high, pair);
            }
        }
    UNROLL for (int g = 0; g < 4; g++) {
        if (g >= gates) continue;
        Weights trailer = w + ((long)(gate + g) * depth + pairs) * BLOCK;
        Floats scales = join_halves(trailer);
        Floats offsets = join_halves(trailer + 2 * BLOCK);
        UNROLL for (int r = 0; r < ROWS; r++) {
            if (r >= rows) continue;
            float step = STEP_OF(x.values + (row + r) * x.pitch, x.pitch);
            Floats values = CONVERT(float, 16, (int16)(sums[r][g][0], sums[r][g][1])) * step * scales + offsets;
            STORE_FLOATS(values, out.values + (row + r) * out.pitch + (gate + g) * quarter_stride);
        }
    }
}
#endif

// The static scheme rounds a new h to the value of its code. A row that takes no step keeps its h, since under the
// dynamic scheme its first step may be yet to come.
INLINE void settle_h(const Layer p, Scheme scheme, global float *cells, Site site, int channel,
                     global const float *old_h, global float *new_h) {
    if (site.step >= site.length) {
        STORE_FLOATS(LOAD_FLOATS(old_h + channel), new_h + channel);
    } else if (!scheme.levels) {
        Floats h = value_of(scheme.fixed, code_of(scheme.fixed, LOAD_FLOATS(new_h + channel)));
        STORE_FLOATS(h, new_h + channel);
        if (BLENDS) STORE_FLOATS(h, cell_state(p, cells, site.direction, site.row, channel));
    }
}
