// Makes the operands of a weight's gradient. That is a sum over all steps and rows, so these become the axis k.
//
// The product's rows are the channels of `left`. Its columns are those of x, those of the h that each step began with,
// and a column of ones, which gives the gradient of a bias. Each of the three begins at a multiple of eight.
// Steps past a row's length count as zeros.
//
// These rows and columns are the lines, and eight neighbours are a strip. A work-item takes eight values of k from a
// strip at a time, and transposes them in its registers.
//
// SHORT_TYPE  that of whichever tensors are not f32

#define CHUNK_ROWS 8
#include "gathering.cl"
#include "sequence.cl"

#define K_LANES 8  // neighbouring work-items, which together store a whole k-block of each line
#define MEASURED_STRIPS 2  // of a group
#define STRIPS_OF(lines) (((lines) + 7) / 8)
#if ON_CPU  // where the unrolled loop takes long to build, and gains nothing
#define FOR_LINES NO_UNROLL for (int line = 0; line < 8; line++)
#else
#define FOR_LINES UNROLL for (int line = 0; line < 8; line++)
#endif

#define SOURCE_ARGUMENTS \
    const Layer p, global const int *lens, global const void *left, const Sequence left_layout, global const void *x, \
    const Sequence x_layout, global const void *h, const Sequence h_layout, global const void *h0, \
    global ushort *workspace, const OperandLayout rows, const OperandLayout columns
#define SOURCES p, lens, left, left_layout, x, x_layout, h, h_layout, h0, workspace, rows, columns

// Where a strip comes from, and where it goes.
typedef struct {
    global const void *tensor;
    Sequence layout;
    int channel;
    int channels;  // that the tensor has from there on; the other lines are zeros
    bool is_columns, is_delayed, begins_with_ones;
    OperandLayout operand;
    int first, lines;  // among the operand's lines of one direction
} Strip;

INLINE Strip strip_at(SOURCE_ARGUMENTS, int index) {
    Strip strip = {left, left_layout, 8 * index, .operand = rows, .first = 8 * index};
    int column = 8 * (index - (int)STRIPS_OF(rows.direction_rows));
    if (column >= 0) {
        int first_of_h = 8 * STRIPS_OF(x_layout.width);
        strip.is_columns = true;
        strip.is_delayed = column >= first_of_h;
        strip.tensor = strip.is_delayed ? h : x;
        strip.layout = strip.is_delayed ? h_layout : x_layout;
        strip.channel = strip.is_delayed ? column - first_of_h : column;
        strip.begins_with_ones = column == first_of_h + 8 * STRIPS_OF(h_layout.width);
        strip.operand = columns;
        strip.first = column;
    }
    strip.channels = strip.layout.width - strip.channel;
    strip.lines = (int)strip.operand.direction_rows - strip.first;
    return strip;
}

// Columns are in the order of as_kblocks for runs of one cell, which gives a work-item the sums of four neighbours.
INLINE uint place_of_line(Strip strip, int direction, int line) {
    int index = strip.first + line;
    if (strip.is_columns && !FMA) index = index & ~14 | index >> 1 & 6 | index << 2 & 8;
    return direction * strip.operand.direction_rows + index;
}

// Eight values of k, each with the address of the strip's first channel. A null address stands for zeros.
typedef struct {
    global const void *at[8];
    uint strides[8];
    float is_live[8];
    bool is_dense;  // each is one aligned vector
} Block;

INLINE void find_block(SOURCE_ARGUMENTS, Strip strip, int direction, uint k, Block *block) {
    int step = k / p.rows;
    int row = k - step * p.rows;
    int type = strip.layout.view.type;
    block->is_dense = strip.channels >= 8;
    FOR_EIGHT {
        int length = length_of(p, lens, row);
        bool is_first = strip.is_delayed && !step;
        global const void *tensor = is_first ? h0 : strip.tensor;
        ulong place = place_of_step(p, strip.layout, direction, step - strip.is_delayed, row, length, strip.channel);
        if (is_first) place = place_in(p.h0, 0, row, direction, strip.channel);
        block->at[i] = strip.channels > 0 && tensor && step < length ? element_at(tensor, type, place) : 0;
        block->strides[i] = is_first ? p.h0.channel : strip.layout.view.channel;
        block->is_live[i] = step < length;
        block->is_dense &= block->strides[i] == 1 && (size_t)block->at[i] % sizeof(uint4) == 0;
        row = row + 1 < p.rows ? row + 1 : 0;
        step += !row;
    }
}

// The type is tested outside the loops, so that all loads are on their way at once.
INLINE void load_dense(const Block *block, int type, float8 *lines) {
    float values[8][8];
    if (type == F32) {
        FOR_EIGHT {
            global const float4 *from = block->at[i];
            VSTORE(8, from ? (float8)(from[0], from[1]) : (float8)0.0f, values[i]);
        }
    } else {
        uint4 bits[8];
        FOR_EIGHT bits[i] = block->at[i] ? *(global const uint4 *)block->at[i] : 0;
        FOR_EIGHT VSTORE(8, WIDEN(SHORT_TYPE, 8, as_ushort8(bits[i])), values[i]);
    }
    FOR_LINES {
        float each[8];
        FOR_EIGHT each[i] = values[i][line];
        lines[line] = VLOAD(8, each);
    }
}

INLINE float8 gather_line(const Block *block, Strip strip, int line) {
    int type = strip.layout.view.type;
    global const void *at[8];
    FOR_EIGHT {
        bool exists = block->at[i] && line < strip.channels;
        at[i] = exists ? element_at(block->at[i], type, wide_product(line, block->strides[i])) : 0;
    }
    return strip.begins_with_ones && !line ? VLOAD(8, block->is_live) : gather_eight(at, type);
}

// Runs the statement for each `line` of the strip, with its eight `values` from k on.
#define WITH_LINES(k, statement) \
    do { \
        Block block; \
        find_block(SOURCES, strip, direction, k, &block); \
        if (block.is_dense) { \
            float8 lines[8]; \
            load_dense(&block, strip.layout.view.type, lines); \
            FOR_LINES { \
                float8 values = lines[line]; \
                statement; \
            } \
        } else { \
            NO_UNROLL for (int line = 0; line < min(8, strip.lines); line++) { \
                float8 values = gather_line(&block, strip, line); \
                statement; \
            } \
        } \
    } while (0)

INLINE void store_line(float8 values, global ushort *workspace, Strip strip, uint place, uint k) {
    OperandLayout operand = strip.operand;
    if (SPLIT) values *= reciprocal_of_power(*scale_of(workspace, operand, place));
    if (!FMA || !strip.is_columns) {
        store_eight(values, workspace, operand, place, k);
        return;
    }
    // Multiply-adds take the columns in the problem's type, as [tile][k][column].
    uint in_tile = place % operand.tile_rows;
    global STORED(T) *to = (global STORED(T) *)(workspace + operand.values) + in_tile;
    to += wide_product(place - in_tile, operand.width) + wide_product(k, operand.tile_rows);
    float each[8];
    VSTORE(8, values, each);
    FOR_EIGHT STORE(T, 1, each[i], to + i * operand.tile_rows);
}

kernel void transpose(SOURCE_ARGUMENTS) {
    int direction = get_group_id(2);
    uint item = get_global_id(0);
    Strip strip = strip_at(SOURCES, item / K_LANES);
    if (strip.lines <= 0) return;
    for (uint k = 8 * (K_LANES * get_group_id(1) + item % K_LANES); k < rows.width; k += 8 * K_LANES * get_num_groups(1))
        WITH_LINES(k, store_line(values, workspace, strip, place_of_line(strip, direction, line), k));
}

#if SPLIT
// Finds each line's scale. `column_scales` gets those of the columns in their own order, for whoever reads the product.
kernel void measure_lines(SOURCE_ARGUMENTS, global float *column_scales) {
    local uint greatests[8 * MEASURED_STRIPS];
    int direction = get_group_id(1);
    uint item = get_local_id(0);
    Strip strip = strip_at(SOURCES, get_group_id(0) * MEASURED_STRIPS + item % MEASURED_STRIPS);
    local uint *own = greatests + 8 * (item % MEASURED_STRIPS);
    uint sharer = item / MEASURED_STRIPS;
    if (sharer < 8) own[sharer] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = 8 * sharer; k < rows.width; k += 8 * (get_local_size(0) / MEASURED_STRIPS))
        WITH_LINES(k, raise_to(own + line, greatest_finite(values)));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (sharer >= 8) return;
    float scale = scale_for(as_float(own[sharer]));
    *scale_of(workspace, strip.operand, place_of_line(strip, direction, sharer)) = scale;
    if (strip.is_columns) column_scales[direction * columns.direction_rows + strip.first + sharer] = scale;
}
#endif

// The rows of diff_sums as an operand, for the gradient of x. They are by step already.
kernel void prepare_diff_sums(Layer p, global const STORED(T) *diff_sums, const View view, int width,
                              global ushort *workspace, const OperandLayout operand) {
    p.reversed = 0;
    prepare_rows(p, 0, diff_sums, view, p.steps, width, workspace, operand, get_group_id(1), get_global_id(0),
                 get_global_size(0));
}
