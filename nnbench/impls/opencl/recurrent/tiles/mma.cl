// A k-block's product by mma.sync. A warp loads both operands from local memory with ldmatrix, and uses each fragment
// in as many MMAs as its tile is wide or high.

#define MMA_STEPS (4 / PLANES)  // of 16 values of k. A split k-block has the high plane's two, then the low plane's.
#define FOR_ROW_PAIRS UNROLL for (int pair = 0; pair < OWN_ROWS / 2; pair++)
#define FOR_OWN_CELLS UNROLL for (int cell = 0; cell < OWN_CELLS; cell++)

#if PTX
// A fragment has 16 rows, or the 16 columns that give each lane one cell.
typedef struct { uint4 rows[PLANES][OWN_ROWS / 2], weights[PLANES][OWN_CELLS]; } Fragments;

// Each eight lanes give the addresses of the rows of one 8 x 8 matrix.
INLINE uint4 ldmatrix(local const uint4 *row) {
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)row) : "memory");
    return (uint4)(a, b, c, d);
}

INLINE Fragments load_fragments(local const uint4 *rows, local const uint4 *weights, int step) {
    uint lane = (uint)get_local_id(0) % 32;
    uint row = warp_first_row() + lane % 16;
    uint column = 4 * warp_first_cell() + lane / 16 * 8 + lane % 8;
    Fragments fragments;
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
        uint first_vector = 2 * step + 4 * plane;
        local const uint4 *own_row = rows + 8 * row + ((first_vector + lane / 16) ^ lane % 8);
        local const uint4 *own_column = weights + 8 * column + ((first_vector + lane / 8 % 2) ^ lane % 8);
        FOR_ROW_PAIRS fragments.rows[plane][pair] = ldmatrix(own_row + 8 * 16 * pair);
        FOR_OWN_CELLS fragments.weights[plane][cell] = ldmatrix(own_column + 8 * 16 * cell);
    }
    return fragments;
}

INLINE void multiply_planes(const Fragments *fragments, int row_plane, int weight_plane, float *sums) {
    FOR_ROW_PAIRS FOR_OWN_CELLS {
        uint4 a = fragments->rows[row_plane][pair];
        uint4 b = fragments->weights[weight_plane][cell];
        mma(sums + sum_index(2 * pair, cell, 0), a, b.lo);
        mma(sums + sum_index(2 * pair, cell, 2), a, b.hi);
    }
}

INLINE void multiply_fragments(const Fragments *fragments, float *high, float *mixed) {
    if (SPLIT) multiply_planes(fragments, 0, SPLIT, mixed);
    multiply_planes(fragments, 0, 0, high);
    if (SPLIT) multiply_planes(fragments, SPLIT, 0, mixed);
}
#else
// The emulation is for tests. It stands in for wgmma too, whose operands and sums have the same layout.
OUT_OF_LINE void multiply_planes(local const uint4 *rows, local const uint4 *weights,
                                 int row_plane, int weight_plane, float *sums) {
    for (int i = 0; i < SUM_COUNT; i++) {
        int which = i / 4 / OWN_CELLS;
        int cell = i / 4 % OWN_CELLS;
        int gate = i % 4;
        int row = own_row(which);
        int column = 4 * warp_first_cell() + 16 * cell + gate / 2 * 8 + 2 * lane_across() + gate % 2;
        for (int vector = 0; vector < 2 * MMA_STEPS; vector++) {
            uint4 a = rows[8 * row + ((vector + 4 * row_plane) ^ row % 8)];
            uint4 b = weights[8 * column + ((vector + 4 * weight_plane) ^ column % 8)];
            float8 products = WIDEN(OPERAND, 8, as_ushort8(a)) * WIDEN(OPERAND, 8, as_ushort8(b));
            sums[sum_index(which, cell, gate)] += dot(products.lo + products.hi, (float4)1.0f);
        }
    }
}

INLINE void multiply_stage(local const uint4 *rows, local const uint4 *weights, float *high, float *mixed) {
    if (SPLIT) multiply_planes(rows, weights, 0, 1, mixed);
    multiply_planes(rows, weights, 0, 0, high);
    if (SPLIT) multiply_planes(rows, weights, 1, 0, mixed);
}
#endif
