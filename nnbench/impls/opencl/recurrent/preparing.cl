// Turns a tensor's rows into an operand, whatever their layout.

// An operand in the workspace. Its rows go by direction, step and row of the batch. If SPLIT, each has a scale.
typedef struct {
    ulong values, scales;  // where they begin, in ushorts
    uint step_rows, direction_rows, width;
    uint tile_rows;  // of its k-blocks; 0 if it is in chunks
    uint log_lanes;  // two to this power work-items prepare one row; if SPLIT, whole warps
    int greatest_shift;  // keeps a scale and its reciprocal normal, and leaves room for later values of the row
} OperandLayout;

#define OPERAND_ARGUMENTS \
    global const STORED(T) *src, global const STORED(T) *h0, global const void *c0, global ushort *workspace, \
    const OperandLayout x, const OperandLayout h
#define OPERANDS src, h0, c0, workspace, x, h

#define EXPONENT_BIAS 127
#define GREATEST_EXPONENT 14  // of a scaled operand, which f16 can hold

INLINE uint row_in(const OperandLayout layout, int direction, int step, int row) {
    return direction * layout.direction_rows + step * layout.step_rows + row;
}

INLINE ulong place_in_operand(const OperandLayout layout, uint row, uint k, int plane) {
    if (layout.tile_rows) return place_in_kblocks(row, k, plane, layout.tile_rows, layout.width);
    return place_in_chunks(row, k, plane, layout.width);
}

INLINE global float *scale_of(global ushort *workspace, const OperandLayout layout, uint row) {
    return (global float *)(workspace + layout.scales) + row;
}

INLINE bool is_dense(global const STORED(T) *row, ulong stride) {
    return row && stride == 1 && (size_t)row % sizeof(Eight) == 0;
}

// A null row holds zeros, and so does any row past its `count` values.
INLINE float8 load_eight(global const STORED(T) *row, ulong stride, int k, int count) {
    if (!row || k >= count) return 0.0f;
    if (is_dense(row, stride) && k + 8 <= count) return WIDEN_EIGHT(load_aligned_eight(row + k));
    float values[8];
    UNROLL for (int i = 0; i < 8; i++) values[i] = k + i < count ? LOAD(T, 1, row + (k + i) * stride) : 0.0f;
    return (float8)(values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]);
}

INLINE float power_of_two(int exponent) { return as_float(EXPONENT_BIAS + exponent << 23); }

INLINE float reciprocal_of_power(float power) { return as_float((2 * EXPONENT_BIAS << 23) - as_int(power)); }

// The biased exponents plus one, which makes that of an infinity or a NaN 0.
INLINE int8 exponents_of(float8 values) { return (as_int8(values) >> 23) + 1 & 255; }

// The power of two that brings a row's greatest finite magnitude just below 2^15. A warp shares the search.
INLINE int shift_for(global const STORED(T) *row, ulong stride, int count) {
    const int lanes = PTX ? 32 : 1;
    int8 own = 0;
    int k = (uint)get_local_id(0) % lanes * 8;
    int dense_end = is_dense(row, stride) ? count - 7 : 0;
    // Without a branch, several loads are on their way at once.
    _Pragma("unroll 4") for (; k < dense_end; k += 8 * lanes)
        own = max(own, exponents_of(WIDEN_EIGHT(load_aligned_eight(row + k))));
    for (; k < count; k += 8 * lanes) own = max(own, exponents_of(load_eight(row, stride, k, count)));
    int4 four = max(own.lo, own.hi);
    int greatest = max(max(four.x, four.y), max(four.z, four.w));
#if PTX
    asm volatile("redux.sync.max.s32 %0, %0, -1;" : "+r"(greatest));
#endif
    return EXPONENT_BIAS + 1 + GREATEST_EXPONENT - greatest;
}

INLINE void store_eight(float8 values, global ushort *workspace, const OperandLayout layout, uint row, uint k) {
    global ushort *operand = workspace + layout.values;
#if FMA
    uint8 bits = min(as_uint8(values), (uint8)(UNWRITTEN_WORD - 1));
    store_relaxed_16_bytes(bits.lo, operand + place_in_operand(layout, row, k, 0));
    store_relaxed_16_bytes(bits.hi, operand + place_in_operand(layout, row, k + 4, 0));
#else
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
        ushort8 bits = min(PLANE_OF(8, plane, values), (ushort8)(UNWRITTEN_HALF - 1));
        store_relaxed_16_bytes(as_uint4(bits), operand + place_in_operand(layout, row, k, plane));
    }
#endif
}

// The share of work-item `item` of `items`. A row of the tensor has `count` values. Past its length it is zero.
INLINE void prepare_rows(const Layer p, global const int *lens, global const STORED(T) *tensor, const View view,
                         int steps, int count, global ushort *workspace, const OperandLayout layout, int direction,
                         uint item, uint items) {
    uint lanes = 1 << layout.log_lanes;
    uint first_k = 8 * (item & lanes - 1);
    for (uint index = item >> layout.log_lanes; index < steps * p.rows; index += items >> layout.log_lanes) {
        int step = index / p.rows;
        int row = index - step * p.rows;
        int length = length_of(p, lens, row);
        ulong start = place_in(view, time_of(p, direction, step, length), row, direction, 0);
        global const STORED(T) *from = tensor && step < length ? tensor + start : 0;
        uint to = row_in(layout, direction, step, row);
        int shift = SPLIT ? min(shift_for(from, view.channel, count), layout.greatest_shift) : 0;
        if (SPLIT && !first_k) *(volatile global float *)scale_of(workspace, layout, to) = power_of_two(-shift);
        for (uint k = first_k; k < layout.width; k += 8 * lanes)
            store_eight(load_eight(from, view.channel, k, count) * power_of_two(shift), workspace, layout, to, k);
    }
}

INLINE void prepare_src(const Layer p, global const int *lens, OPERAND_ARGUMENTS, int direction, uint item,
                        uint items) {
    prepare_rows(p, lens, src, p.src, p.steps, p.inputs, workspace, x, direction, item, items);
}

INLINE void prepare_h0(const Layer p, global const int *lens, OPERAND_ARGUMENTS, int direction, uint item, uint items) {
    prepare_rows(p, lens, h0, p.h0, 1, p.recurrents, workspace, h, direction, item, items);
}
