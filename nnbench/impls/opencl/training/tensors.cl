// Moves gradients between the problem's tensors and the tape, for any types and strides. A group takes one row of
// channels.

#define T f32
#define FMA 1
#define CHUNK_ROWS 8
#define TRAINS 1
#include "gathering.cl"
#include "sequence.cl"
#include "slots.cl"

// A work-item takes eight channels at a time, which lie a group's size apart. So accesses coalesce at any alignment.
#define FOR_CHANNELS(count) for (int channel = get_local_id(0); channel < (count); channel += 8 * get_local_size(0))
#define OWN_CHANNEL (channel + i * (int)get_local_size(0))

// It holds zeros past its channels.
typedef struct { global const void *start; int type; uint stride; int channels; } Row;

INLINE Row row_of(global const void *tensor, const View view, ulong place, int channels) {
    return (Row){element_at(tensor, view.type, place), view.type, view.channel, tensor ? channels : 0};
}

INLINE Row row_of_floats(global float *start, int channels) { return (Row){start, F32, 1, channels}; }

INLINE float8 read_eight(Row row, int channel) {
    global const void *at[8];
    FOR_EIGHT {
        at[i] = element_at(row.start, row.type, wide_product(OWN_CHANNEL, row.stride));
        if (OWN_CHANNEL >= row.channels) at[i] = 0;
    }
    return gather_eight(at, row.type);
}

INLINE void write_eight(Row row, int channel, float8 values) {
    float each[8];
    VSTORE(8, values, each);
    FOR_EIGHT if (OWN_CHANNEL < row.channels)
        write_at((global void *)row.start, row.type, wide_product(OWN_CHANNEL, row.stride), each[i]);
}

// The gradient of a layer's input has a term from each direction that reads it. A term may be null.
#define TERM_ARGUMENTS \
    const Layer p, global const int *lens, global const void *first, const Sequence first_layout, \
    global const void *second, const Sequence second_layout

INLINE Row row_of_term(const Layer p, global const void *term, const Sequence layout, int direction, int step, int row,
                       int length) {
    ulong place = place_of_step(p, layout, direction, step, row, length, 0);
    return row_of(step >= 0 && step < length ? term : 0, layout.view, place, layout.width);
}

// Fills diff_h and diff_c. A row's last step gets diff_hn too, which for a row of no steps is that of h0.
kernel void start_backward(TERM_ARGUMENTS, TAPE_ARGUMENTS, global const void *hn, global const void *cn) {
    int row = (uint)get_group_id(0) % p.rows;
    int step = (int)((uint)get_group_id(0) / p.rows) - 1;
    int direction = get_group_id(1);
    int length = length_of(p, lens, row);
    bool has_final_state = length || !p.zero_empty;
    bool is_last = has_final_state && step == length - 1;
    Row first_term = row_of_term(p, first, first_layout, direction, step, row, length);
    Row second_term = row_of_term(p, second, second_layout, direction, step, row, length);
    Row of_hn = row_of(is_last ? hn : 0, p.hn, place_in(p.hn, 0, row, direction, 0), p.outputs);
    FOR_CHANNELS(tape.h_pitch) {
        float8 sum = read_eight(first_term, channel);
        if (second) sum += read_eight(second_term, channel);
        if (is_last) sum += read_eight(of_hn, channel);
        write_eight(row_of_floats(diff_h_at(TAPE, direction, step, row), tape.h_pitch), channel, sum);
    }
    if (step >= 0) return;
    Row of_cn = row_of(has_final_state ? cn : 0, p.cn, place_in(p.cn, 0, row, direction, 0), tape.channels);
    FOR_CHANNELS(tape.pitch)
        write_eight(row_of_floats(diff_c_at(TAPE, direction, row), tape.pitch), channel, read_eight(of_cn, channel));
}

kernel void store_diff_src(TERM_ARGUMENTS, global void *diff_src, const View view) {
    int row = (uint)get_group_id(0) % p.rows;
    int step = (uint)get_group_id(0) / p.rows;
    int length = length_of(p, lens, row);
    Row first_term = row_of_term(p, first, first_layout, 0, step, row, length);
    Row second_term = row_of_term(p, second, second_layout, 0, step, row, length);
    Row to = row_of(diff_src, view, place_in(view, time_of(p, 0, step, length), row, 0, 0), p.inputs);
    FOR_CHANNELS(p.inputs) {
        float8 sum = read_eight(first_term, channel);
        if (second) sum += read_eight(second_term, channel);
        write_eight(to, channel, sum);
    }
}

// Adds the terms that a layer has left in diff_h to those of the layers above. Here a work-item takes a row.
kernel void sum_attention(const Layer p, TAPE_ARGUMENTS, global float *totals, int is_top) {
    uint index = get_global_id(0);
    if (index >= p.steps * p.rows) return;
    int row = index % p.rows;
    int length = length_of(p, row_lengths, row);
    float total = is_top ? 0.0f : totals[index];
    for (int direction = 0; direction < p.directions; direction++) {
        global const float *terms = diff_h_at(TAPE, direction, time_of(p, direction, index / p.rows, length), row);
        for (int channel = 0; channel < tape.channels; channel++) total += terms[channel];
    }
    totals[index] = total;
}

// Some f32 sums, and the tensor that they are for. Both have the gates on the axis of time.
typedef struct {
    View from, to;
    View scales;  // of the sums, if they have any
    int gates[4];  // which of the sums' gates each of the tensor's is; a negative one is left alone
    int gate_count, rows, channels, adds;
} Storing;

// A call whose groups gave up waiting is run again, so it must add nothing.
kernel void store(global const uint *restrict ends, global const Storing *restrict storings,
                  SLOTS(global const float, from), SLOTS(global const float, scales), SLOTS(global void, to),
                  global const int *gave_up) {
    Share share = own_share(ends);
    global const Storing *storing = storings + share.slot;
    int row = share.group % storing->rows;
    int gate = share.group / storing->rows % storing->gate_count;
    int direction = share.group / storing->rows / storing->gate_count;
    // Early returns here would make PoCL 7.1 run a group of one item twice, and so add twice.
    bool is_skipped = storing->gates[gate] < 0 || (gave_up && *gave_up);
    int channels = is_skipped ? 0 : storing->channels;
    ulong in_sums = place_in(storing->from, storing->gates[gate], row, direction, 0);
    ulong in_scales = place_in(storing->scales, 0, 0, direction, 0);
    Row sums = row_of(IN_SLOT(from, share.slot), storing->from, in_sums, channels);
    Row scales = row_of(IN_SLOT(scales, share.slot), storing->scales, in_scales, channels);
    Row to = row_of(IN_SLOT(to, share.slot), storing->to, place_in(storing->to, gate, row, direction, 0), channels);
    FOR_CHANNELS(channels) {
        float8 sum = read_eight(sums, channel);
        if (scales.channels) sum *= read_eight(scales, channel);
        if (storing->adds) sum += read_eight(to, channel);
        write_eight(to, channel, sum);
    }
}
