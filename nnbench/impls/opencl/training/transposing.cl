// Makes the operands of a weight's gradient. That is a sum over all steps and rows, so these become the axis k.
//
// The product's rows are the channels of `left`. Its columns are those of x, those of the h that each step began with,
// and a column of ones, which gives the gradient of a bias. A work-item takes one of these lines, so that its
// neighbours' loads lie side by side. Steps past a row's length count as zeros.

#define CHUNK_ROWS 8
#include "gathering.cl"
#include "sequence.cl"

#define OWN_DEPTH 32  // values of k that a work-item takes; the operands' width is a multiple of it

#define SOURCE_ARGUMENTS \
    const Layer p, global const int *lens, global const void *left, const Sequence left_layout, global const void *x, \
    const Sequence x_layout, global const void *h, const Sequence h_layout, global const void *h0, \
    global ushort *workspace, const OperandLayout rows, const OperandLayout columns
#define SOURCES p, lens, left, left_layout, x, x_layout, h, h_layout, h0, workspace, rows, columns

// Where one line comes from, and where it goes. Without a tensor it is zeros, or ones.
typedef struct {
    global const void *tensor;
    Sequence layout;
    int channel;
    bool is_delayed, is_ones;
    OperandLayout operand;
    uint place;  // among the operand's rows
} Line;

INLINE Line line_at(SOURCE_ARGUMENTS, int direction, int index) {
    Line line = {left, left_layout, index, .operand = rows, .place = direction * rows.direction_rows + index};
    int column = index - rows.direction_rows;
    if (column >= 0) {
        line.is_delayed = column >= x_layout.width;
        line.tensor = line.is_delayed ? h : x;
        line.layout = line.is_delayed ? h_layout : x_layout;
        line.channel = line.is_delayed ? column - x_layout.width : column;
        line.is_ones = column == x_layout.width + h_layout.width;
        line.operand = columns;
        // The order of as_kblocks for runs of one cell, which gives a work-item the sums of four neighbouring columns.
        if (!FMA) column = column & ~14 | column >> 1 & 6 | column << 2 & 8;
        line.place = direction * columns.direction_rows + column;
    }
    if (line.channel >= line.layout.width) line.tensor = 0;
    return line;
}

INLINE float8 eight_of(SOURCE_ARGUMENTS, Line line, int direction, uint k) {
    int step = k / p.rows;
    int row = k - step * p.rows;
    int type = line.layout.view.type;
    global const void *at[8];
    float ones[8];
    FOR_EIGHT {
        int length = length_of(p, lens, row);
        bool is_first = line.is_delayed && !step;
        global const void *tensor = is_first ? h0 : line.tensor;
        ulong place = place_of_step(p, line.layout, direction, step - line.is_delayed, row, length, line.channel);
        if (is_first) place = place_in(p.h0, 0, row, direction, line.channel);
        at[i] = line.tensor && tensor && step < length ? element_at(tensor, type, place) : 0;
        ones[i] = step < length;
        row = row + 1 < p.rows ? row + 1 : 0;
        step += !row;
    }
    return line.is_ones ? VLOAD(8, ones) : gather_eight(at, type);
}

kernel void transpose(SOURCE_ARGUMENTS) {
    int direction = get_group_id(2);
    uint index = get_global_id(0);
    if (index >= rows.direction_rows + columns.direction_rows) return;
    Line line = line_at(SOURCES, direction, index);
    float scale = SPLIT ? reciprocal_of_power(*scale_of(workspace, line.operand, line.place)) : 1.0f;
    for (uint first = get_group_id(1) * OWN_DEPTH; first < rows.width; first += get_num_groups(1) * OWN_DEPTH)
        for (uint k = first; k < first + OWN_DEPTH; k += 8) {
            float8 values = eight_of(SOURCES, line, direction, k) * scale;
            if (!FMA || index < rows.direction_rows) {
                store_eight(values, workspace, line.operand, line.place, k);
                continue;
            }
            // Multiply-adds take the columns in the problem's type, as [tile][k][column].
            uint in_tile = line.place % columns.tile_rows;
            global STORED(T) *to = (global STORED(T) *)(workspace + columns.values) + in_tile;
            to += wide_product(line.place - in_tile, columns.width) + wide_product(k, columns.tile_rows);
            float each[8];
            VSTORE(8, values, each);
            FOR_EIGHT STORE(T, 1, each[i], to + i * columns.tile_rows);
        }
}

// Finds each line's scale. A group's work-items along axis 1 share its k. `column_scales` gets those of the columns in
// their own order, for whoever reads the product.
kernel void measure_lines(SOURCE_ARGUMENTS, global float *column_scales, local float *greatests) {
    int direction = get_group_id(2);
    uint index = get_global_id(0);
    Line line = line_at(SOURCES, direction, index);
    bool exists = index < rows.direction_rows + columns.direction_rows;
    float greatest = 0.0f;
    for (uint k = 8 * get_local_id(1); exists && k < rows.width; k += 8 * get_local_size(1)) {
        float each[8];
        VSTORE(8, eight_of(SOURCES, line, direction, k), each);
        FOR_EIGHT greatest = greater_finite(greatest, each[i]);
    }
    local float *own = greatests + get_local_id(0);
    own[get_local_id(1) * get_local_size(0)] = greatest;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(1) || !exists) return;
    for (uint other = 1; other < get_local_size(1); other++) greatest = max(greatest, own[other * get_local_size(0)]);
    *scale_of(workspace, line.operand, line.place) = scale_for(greatest);
    if (index >= rows.direction_rows)
        column_scales[direction * columns.direction_rows + index - rows.direction_rows] = scale_for(greatest);
}

// The rows of diff_sums as an operand, for the gradient of x. They are by step already.
kernel void prepare_diff_sums(Layer p, global const STORED(T) *diff_sums, const View view, int width,
                              global ushort *workspace, const OperandLayout operand) {
    p.reversed = 0;
    prepare_rows(p, 0, diff_sums, view, p.steps, width, workspace, operand, get_group_id(1), get_global_id(0),
                 get_global_size(0));
}
