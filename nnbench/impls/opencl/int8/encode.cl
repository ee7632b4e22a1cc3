// Encodes the operand of a product in launches of its own, and converts the static scheme's tensors.
//
// WIDTH, GROUP  lanes in a work-item's vector, and work-items in a group. A group takes whole rows.
// TILED         the codes are for tiles.cl, in k-blocks of T or with FMA of f32. Otherwise they are for codes.cl.

#include "../recurrent/layer.cl"
#if TILED
#define CHUNK_ROWS 8
#include "../recurrent/instructions.cl"
#include "../recurrent/preparing.cl"
#endif

typedef VECTOR(float, WIDTH) Floats;

#include "coding.cl"
#include "convert.cl"

// `values` holds one matrix after another, and the directions' begin with number `first_matrix`.
#define SOURCE_ARGUMENTS \
    const Layer p, global const int *lens, const Scheme scheme, global const float *values, int first_matrix, \
    int pitch, int width, int step
#define SOURCE p, lens, scheme, values, first_matrix, pitch, width, step
#define DIRECTION ((int)get_group_id(1))

INLINE Operand operand_of(SOURCE_ARGUMENTS) {
    Operand operand = {values, pitch, width, DIRECTION, step};
    operand.values += wide_product((first_matrix + DIRECTION) * row_count(p, operand), pitch);
    return operand;
}

INLINE float2 group_reach(float2 own, local float2 *parts) {
#if GROUP > 1
    parts[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int item = 0; item < GROUP; item++) own = max(own, parts[item]);
#endif
    return own;
}

// Each group stores the reach of its rows.
kernel void measure(SOURCE_ARGUMENTS, global float2 *reaches) {
    local float2 parts[GROUP];
    float2 own = measure_rows(p, lens, scheme, operand_of(SOURCE), get_group_id(0), get_num_groups(0));
    float2 reach = group_reach(own, parts);
    if (!get_local_id(0)) reaches[DIRECTION * get_num_groups(0) + get_group_id(0)] = reach;
}

// With the same groups as `measure`. Without its `reaches`, each group measures all rows itself.
INLINE Coding coding_of(SOURCE_ARGUMENTS, global const float2 *reaches, local float2 *parts) {
    int groups = get_num_groups(0);
    float2 own = 0.0f;
    if (scheme.levels && !reaches) own = measure_rows(p, lens, scheme, operand_of(SOURCE), 0, 1);
    for (int at = get_local_id(0); reaches && at < groups; at += GROUP)
        own = max(own, reaches[DIRECTION * groups + at]);
    float2 reach = group_reach(own, parts);
    return scheme.levels ? coding_within(scheme, reach) : scheme.fixed;
}

#if TILED
kernel void encode(SOURCE_ARGUMENTS, global const float2 *reaches, global ushort *workspace, const OperandLayout out) {
    local float2 parts[GROUP];
    Coding coding = coding_of(SOURCE, reaches, parts);
    Operand operand = operand_of(SOURCE);
    for (int row = get_group_id(0); row < row_count(p, operand); row += get_num_groups(0)) {
        int live = live_width(p, lens, scheme, operand, row);
        uint to = row_in(out, DIRECTION, 0, row);
        FOR_OWN_VECTORS(out.width)
            store_eight(convert_float8(operand_codes(coding, operand, row, k, live)), workspace, out, to, k);
        if (!get_local_id(0)) *scale_of(workspace, out, to) = coding.step;
    }
}
#else
kernel void encode(SOURCE_ARGUMENTS, global const float2 *reaches, global float *codes) {
    Coding coding = coding_of(SOURCE, reaches, 0);
    Operand operand = operand_of(SOURCE);
    int rows = row_count(p, operand);
    for (int row = get_group_id(0); row < rows; row += get_num_groups(0)) {
        int live = live_width(p, lens, scheme, operand, row);
        encode_row(coding, operand, row, live, codes + wide_product(DIRECTION * rows + row, pitch), pitch);
    }
}
#endif
