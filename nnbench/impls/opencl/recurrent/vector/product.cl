// The vector route's product of some rows with a panel of weights. vector.cl explains the defines.

#define BLOCK (WIDTH * GROUP)
#define LOAD_FLOATS(at) LOAD_ALIGNED(f32, WIDTH, at)
#define STORE_FLOATS(v, at) STORE_ALIGNED(f32, WIDTH, v, at)
#define FIRST_CELL(block) ((block) * BLOCK + (int)get_local_id(0) * WIDTH)

#if QUANTISED
typedef global const ushort *Weights;  // pairs of s8
#else
typedef global const STORED(T) *Weights;
#endif
typedef struct { int first, end; } Range;
typedef struct { global float *values; long pitch; } Matrix;

INLINE void group_barrier(void) {
#if GROUP > 1
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
}

// This group's part of `count` things that the groups along an axis share.
INLINE Range share_of(int count, int axis) {
    long group = get_group_id(axis);
    long groups = get_num_groups(axis);
    return (Range){group * count / groups, (group + 1) * count / groups};
}

#if QUANTISED
#include "../../int8/codes.cl"
#else
#define SCHEME_ARGUMENTS
#define OPERAND_OF(values) values

INLINE void multiply_tile(Matrix x, Weights w, int depth, Matrix out, int row, int rows, int gate, int gates) {
    long quarter_stride = SPAN == 1 ? out.pitch / 4 : BLOCK;
    Floats sums[ROWS][4];
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int g = 0; g < 4; g++) sums[r][g] = 0.0f;
    for (long k = 0; k < depth; k++)
        UNROLL for (int g = 0; g < 4; g++) {
            if (g >= gates) continue;
            Floats weights = LOAD_ALIGNED(T, WIDTH, w + ((long)(gate + g) * depth + k) * BLOCK);
            UNROLL for (int r = 0; r < ROWS; r++)
                if (r < rows) sums[r][g] += weights * x.values[(row + r) * x.pitch + k];
        }
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int g = 0; g < 4; g++)
            if (r < rows && g < gates)
                STORE_FLOATS(sums[r][g], out.values + (row + r) * out.pitch + (gate + g) * quarter_stride);
}
#endif

// One panel of out = x times the weights.
OUT_OF_LINE void multiply(global float *x_values, long x_pitch, Weights w, int depth,
                          global float *out_values, long out_pitch, int rows) {
    Matrix x = {x_values, x_pitch};
    Matrix out = {out_values, out_pitch};
    int whole = rows / ROWS * ROWS;
    int tiled = whole + (rows - whole >= 4 ? 4 : 0);
    for (int gate = 0; gate < 4; gate += GATES) {
        for (int row = 0; row < whole; row += ROWS) multiply_tile(x, w, depth, out, row, ROWS, gate, GATES);
        if (ROWS > 4 && tiled > whole) multiply_tile(x, w, depth, out, whole, 4, gate, GATES);
    }
    // Each pass over the weights takes as long for two rows as for one, where the registers hold their sums.
    int row = tiled;
    for (; GATES == 4 && row + 2 <= rows; row += 2) multiply_tile(x, w, depth, out, row, 2, 0, 4);
    for (; row < rows; row++) multiply_tile(x, w, depth, out, row, 1, 0, 4);
}

INLINE void multiply_panel(Matrix x, Weights packed, int depth, Matrix out, int direction, int panel, Range rows) {
#if QUANTISED
    depth = packed_depth(depth);
#endif
    long panels = out.pitch / 4 / BLOCK;
    Weights w = packed + (direction * panels + panel) * 4 * depth * BLOCK + FIRST_CELL(0);
    multiply(x.values + rows.first * x.pitch, x.pitch, w, depth,
             out.values + rows.first * out.pitch + FIRST_CELL(panel * SPAN), out.pitch, rows.end - rows.first);
}

// Number `index` of several matrices that follow one another.
INLINE Matrix nth(global float *values, int index, long rows, long pitch) {
    return (Matrix){values + index * rows * pitch, pitch};
}
