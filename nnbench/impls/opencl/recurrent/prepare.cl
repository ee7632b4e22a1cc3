// Readies a layer in one launch, whose work-items have three jobs.
//
// Those before `first_of_cells` prepare src, or if it is MAPPED, put its tensor map in that place.
// Those before `first_of_h0` start the cells.
// The others prepare h0, and reset what the recurrence waits on: the workspace from `fill_start` up to `fill_end`.

#include "layer.cl"
#include "instructions.cl"
#include "preparing.cl"
#include "tiles/tensor_map.cl"

kernel void prepare(LAYER_ARGUMENTS, OPERAND_ARGUMENTS, const TensorMap source, uint first_of_cells, uint first_of_h0,
                    ulong fill_start, ulong fill_end, int fill_value) {
    uint item = get_global_id(0);
    uint direction = get_group_id(1);
#if MAPPED
    local uint room[32] __attribute__((aligned(128)));
#endif
    if (item < first_of_cells) {
#if MAPPED
        if (item < 32 && !direction) write_map(workspace + x.values, src + p.src.offset, source, room);
#else
        prepare_src(p, lens, OPERANDS, direction, item, first_of_cells);
#endif
    } else if (item < first_of_h0) {
        uint channels = max(p.pitch, p.outputs);
        uint items = first_of_h0 - first_of_cells;
        for (ulong at = item - first_of_cells; at < wide_product(p.rows, channels); at += items)
            start_channel(LAYER, h0, c0, direction, at / channels, at % channels);
    } else {
        uint items = get_global_size(0) - first_of_h0;
        item -= first_of_h0;
        prepare_h0(p, lens, OPERANDS, direction, item, items);
        for (ulong at = fill_start / 8 + direction * items + item; at < fill_end / 8; at += p.directions * items)
            ((global int4 *)workspace)[at] = fill_value;
    }
}
