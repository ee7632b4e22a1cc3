// Turns a tensor's rows into an operand, whatever their layout.

// An operand in the workspace. Its rows go by direction, step and row of the batch, and in f32 each has a scale.
typedef struct {
    ulong values, scales;  // where they begin, in ushorts
    uint step_rows, direction_rows, width;
    uint tile_rows;  // of its k-blocks; 0 if it is in chunks
    uint sharing;  // two to this power work-items stage one row; in f32 whole warps
} OperandLayout;

#define OPERAND_ARGUMENTS \
    global const STORED(T) *src, global const STORED(T) *h0, global const void *c0, global ushort *workspace, \
    const OperandLayout x, const OperandLayout h
#define OPERANDS src, h0, c0, workspace, x, h

INLINE uint row_in(const OperandLayout layout, int direction, int step, int row) {
    return direction * layout.direction_rows + step * layout.step_rows + row;
}

INLINE global float *scale_of(global ushort *workspace, const OperandLayout layout, uint row) {
    return (global float *)(workspace + layout.scales) + row;
}

INLINE bool is_dense(global const STORED(T) *row, ulong stride) {
    return row && stride == 1 && (size_t)row % sizeof(Eight) == 0;
}

INLINE float8 load_eight(global const STORED(T) *row, ulong stride, int k, int count) {
    if (!row || k >= count) return 0.0f;
    if (is_dense(row, stride) && k + 8 <= count) return WIDEN_EIGHT(load_aligned_eight(row + k));
    float values[8];
    UNROLL for (int i = 0; i < 8; i++) values[i] = k + i < count ? LOAD(T, 1, row + (k + i) * stride) : 0.0f;
    return (float8)(values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]);
}

// The power of two that brings a row's greatest finite magnitude just below 2^15. On Hopper a warp shares the search.
INLINE int exponent_for(global const STORED(T) *row, ulong stride, int count) {
    const int lanes = HOPPER ? 32 : 1;
#define EXPONENTS(values) ((as_int8(values) >> 23) + 1 & 255)  // plus one, which makes that of infinity 0
    int8 own = 0;
    int k = (uint)get_local_id(0) % lanes * 8, whole = is_dense(row, stride) ? count - 7 : 0;
    _Pragma("unroll 4") for (; k < whole; k += 8 * lanes)  // without a branch, several loads are on their way
        own = max(own, EXPONENTS(WIDEN_EIGHT(load_aligned_eight(row + k))));
    for (; k < count; k += 8 * lanes) own = max(own, EXPONENTS(load_eight(row, stride, k, count)));
    int4 four = max(own.lo, own.hi);
    int greatest = max(max(four.x, four.y), max(four.z, four.w));
#if HOPPER
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(greatest));
#endif
    return min(128 + 14 - greatest, 100);
}

// The part of work-item `item` of `items`. A row of the tensor has `count` values. Past its length it is zero.
INLINE void prepare_rows(const Layer p, global const int *lens, global const STORED(T) *tensor, const View view,
                       int steps, int count, global ushort *workspace, const OperandLayout layout, int direction, uint item,
                       uint items) {
    uint lanes = 1 << layout.sharing, own_k = 8 * (item & lanes - 1);
    for (uint index = item >> layout.sharing; index < steps * p.rows; index += items >> layout.sharing) {
        int step = index / p.rows, row = index - step * p.rows, length = length_of(p, lens, row);
        ulong start = place_in(view, time_of(p, direction, step, length), row, direction, 0);
        global const STORED(T) *from = tensor && step < length ? tensor + start : 0;
        uint to = row_in(layout, direction, step, row);
        int exponent = SPLIT ? exponent_for(from, view.channel, count) : 0;
        if (SPLIT && !own_k) *(volatile global float *)scale_of(workspace, layout, to) = as_float(127 - exponent << 23);
        for (uint k = own_k; k < layout.width; k += 8 * lanes) {
            float8 values = load_eight(from, view.channel, k, count) * as_float(127 + exponent << 23);
            UNROLL for (int plane = 0; plane < PLANES; plane++) {
                ulong at = layout.tile_rows ? place_in_kblocks(to, k, plane, layout.tile_rows, layout.width)
                                          : place_in_chunks(to, k, plane, layout.width);
                ushort8 bits = min(PLANE_OF(8, plane, values), (ushort)(UNWRITTEN - 1));
                store_relaxed_16_bytes(as_uint4(bits), workspace + layout.values + at);
            }
        }
    }
}

INLINE void prepare_src(const Layer p, global const int *lens, OPERAND_ARGUMENTS, int direction, uint item, uint items) {
    prepare_rows(p, lens, src, p.src, p.steps, p.inputs, workspace, x, direction, item, items);
}

INLINE void prepare_h0(const Layer p, global const int *lens, OPERAND_ARGUMENTS, int direction, uint item, uint items) {
    prepare_rows(p, lens, h0, p.h0, 1, p.recurrents, workspace, h, direction, item, items);
}
