// Readies a layer. The work-items before `first_of_cells` stage src, or if it is MAPPED, put its map in that place.
// Those before `first_of_h0` start the cells. The others stage h0, and fill the workspace from `first_signal` up to
// `end_signal`, which the recurrence waits on, with `fill_value`.

#include "layer.cl"
#include "instructions.cl"
#include "preparing.cl"
#include "tiles/tensor_map.cl"

kernel void prepare(LAYER_ARGUMENTS, OPERAND_ARGUMENTS, const TensorMap source, uint first_of_cells, uint first_of_h0,
                  ulong first_signal, ulong end_signal, int fill_value) {
    local uint room[32] __attribute__((aligned(128)));
    uint item = get_global_id(0), direction = get_group_id(1);
    if (item < first_of_cells) {
        if (!MAPPED) prepare_src(p, lens, OPERANDS, direction, item, first_of_cells);
        else if (item < 32 && !direction) write_map(workspace + x.values, src + p.src.offset, source, room);
    } else if (item < first_of_h0) {
        uint channels = max(p.pitch, p.outputs);
        for (ulong at = item - first_of_cells; at < wide_product(p.rows, channels); at += first_of_h0 - first_of_cells)
            start_channel(LAYER, h0, c0, direction, at / channels, at % channels);
    } else {
        uint items = get_global_size(0) - first_of_h0;
        item -= first_of_h0;
        prepare_h0(p, lens, OPERANDS, direction, item, items);
        for (ulong at = first_signal / 8 + direction * items + item; at < end_signal / 8; at += p.directions * items)
            ((global int4 *)workspace)[at] = fill_value;
    }
}
