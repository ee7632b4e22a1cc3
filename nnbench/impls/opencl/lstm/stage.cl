// Readies a layer. A third of the groups stage src, and a third start the cells. The others stage h0, and fill
// the workspace from `first_signal` up to `end_signal`, which the recurrence waits on, with `silence`.

#include "layer.cl"
#include "hopper.cl"
#include "staging.cl"

kernel void stage(LAYER_ARGUMENTS, STAGE_ARGUMENTS, ulong first_signal, ulong end_signal, int silence) {
    uint item = get_global_id(0), items = get_global_size(0), direction = get_group_id(1);
    if (get_group_id(2) == 0) {
        stage_src(p, lens, STAGE, direction, item, items);
    } else if (get_group_id(2) == 1) {
        uint channels = max(p.pitch, p.outputs);
        for (ulong at = item; at < times(p.rows, channels); at += items)
            start_channel(LAYER, h0, c0, direction, at / channels, at % channels);
    } else {
        stage_h0(p, lens, STAGE, direction, item, items);
        for (ulong at = first_signal / 8 + direction * items + item; at < end_signal / 8; at += p.directions * items)
            ((global int4 *)workspace)[at] = silence;
    }
}
