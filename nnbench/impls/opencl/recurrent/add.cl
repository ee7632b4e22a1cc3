#define T f32
#include "layer.cl"

// out = a + b, for any types and strides. `b` may be null. A group takes the channels of one time, row and direction.
kernel void add(global void *out, const View out_view, global const void *a, const View a_view, global const void *b,
                const View b_view, int rows, int directions, int channels) {
    long group = get_group_id(0);
    int direction = group % directions;
    int row = group / directions % rows;
    int time = group / directions / rows;
    for (int channel = get_local_id(0); channel < channels; channel += get_local_size(0)) {
        float sum = read_at(a, a_view.type, place_in(a_view, time, row, direction, channel)) +
                    read_at(b, b_view.type, place_in(b_view, time, row, direction, channel));
        write_at(out, out_view.type, place_in(out_view, time, row, direction, channel), sum);
    }
}
