// The resident recurrence's projection, for which the groups hand each other the cells' outputs as they do h.
// The groups that have the same rows deal it out by outputs, and as far as they are more, by rows.

#define GROUP_OUTPUTS (4 * PROJ_CELLS)  // every four outputs pose as the gates of one cell

typedef struct { int channel, first_row, end_row; float bias; } Portion;

INLINE Portion portion_of_projection(RECURRENCE_ARGUMENTS) {
    uint tiles = h.width / GROUP_OUTPUTS;
    uint sharers = (uint)get_num_groups(0) / tiles;
    uint sharer = (uint)get_group_id(0) / tiles;
    uint rows = min(BANDS * BAND, p.rows - FIRST_ROW(0));
    uint rows_each = (rows + sharers - 1) / sharers;
    Portion portion;
    portion.channel = (uint)get_group_id(0) % tiles * GROUP_OUTPUTS + (uint)get_local_id(0) % GROUP_OUTPUTS;
    portion.first_row = FIRST_ROW(0) + sharer * rows_each;
    portion.end_row = FIRST_ROW(0) + min(rows, (sharer + 1) * rows_each);
    portion.bias = proj_bias[DIRECTION * h.width + portion.channel];
    return portion;
}

INLINE void project_band(RECURRENCE_ARGUMENTS, Portion portion, local const float4 *parts, int step, int first_row,
                         global ushort *new_h) {
    uint item = get_local_id(0);
    int end_row = min(first_row + BAND, portion.end_row);
    for (int row = first_row + item / GROUP_OUTPUTS; row < end_row; row += ITEMS / GROUP_OUTPUTS) {
        float4 four = total(parts, row - first_row, item % GROUP_OUTPUTS / 4);
        float2 two = item & 2 ? four.hi : four.lo;
        float sum = item & 1 ? two.y : two.x;
        if (SPLIT) sum = sum * scales.proj * scales.unprojected;
        float value = project(p, portion.channel, sum + portion.bias);
        publish(SPLIT ? value * scales.to_h : value, new_h + place_in_chunks(row, portion.channel, 0, h.width));
        emit_output(LAYER, DIRECTION, step, row, length_of(p, lens, row), portion.channel, value);
    }
}

INLINE void project_portion(RECURRENCE_ARGUMENTS, Portion portion, Product *product, int step,
                            global const ushort *unprojected, global ushort *new_h, int *patience) {
    NO_UNROLL for (int row = portion.first_row; row < portion.end_row; row += BAND) {
        Operand operand = {.chunks = PROJ_CHUNKS, .width = p.pitch};
        Places places = places_of(row, portion.end_row, p.pitch);
        Sums sums = {0};
        request(&operand, unprojected, places);
        await(&operand, unprojected, places, patience, gave_up);
        multiply(&sums, &operand, product, PROJ_AT, PROJ_CELLS);
        project_band(RECURRENCE, portion, share(&sums, product, PROJ_CELLS), step, row, new_h);
    }
}
