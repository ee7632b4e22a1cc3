// Moves gradients between the problem's tensors and the tape, for any types and strides. A group takes one row of
// channels.

#define T f32
#define TRAINS 1
#include "../recurrent/layer.cl"
#include "sequence.cl"
#include "slots.cl"

#define FOR_CHANNELS(count) for (int channel = get_local_id(0); channel < (count); channel += get_local_size(0))

// The gradient of a layer's input has a term from each direction that reads it. A term may be null.
#define TERM_ARGUMENTS \
    const Layer p, global const int *lens, global const void *first, const Sequence first_layout, \
    global const void *second, const Sequence second_layout
#define TERMS p, lens, first, first_layout, second, second_layout

INLINE float sum_of_terms(TERM_ARGUMENTS, int direction, int step, int row, int length, int channel) {
    if (step < 0 || step >= length || channel >= first_layout.width) return 0.0f;
    ulong in_first = place_of_step(p, first_layout, direction, step, row, length, channel);
    ulong in_second = place_of_step(p, second_layout, direction, step, row, length, channel);
    return read_at(first, first_layout.view.type, in_first) + read_at(second, second_layout.view.type, in_second);
}

// Fills diff_h and diff_c. A row's last step gets diff_hn too, which for a row of no steps is that of h0.
kernel void start_backward(TERM_ARGUMENTS, TAPE_ARGUMENTS, global const void *hn, global const void *cn) {
    int row = get_group_id(0) % p.rows;
    int step = (int)(get_group_id(0) / p.rows) - 1;
    int direction = get_group_id(1);
    int length = length_of(p, lens, row);
    bool has_final_state = length || !p.zero_empty;
    bool is_last = has_final_state && step == length - 1;
    global float *to = diff_h_at(TAPE, direction, step, row);
    FOR_CHANNELS(tape.h_pitch) {
        float sum = sum_of_terms(TERMS, direction, step, row, length, channel);
        to[channel] = is_last && channel < p.outputs ? sum + READ(hn, 0, row, direction, channel) : sum;
    }
    to = diff_c_at(TAPE, direction, row);
    if (step < 0) FOR_CHANNELS(tape.pitch)
        to[channel] = has_final_state && channel < tape.channels ? READ(cn, 0, row, direction, channel) : 0.0f;
}

kernel void store_diff_src(TERM_ARGUMENTS, global void *diff_src, const View view) {
    int row = get_group_id(0) % p.rows;
    int step = get_group_id(0) / p.rows;
    int length = length_of(p, lens, row);
    int time = time_of(p, 0, step, length);
    FOR_CHANNELS(p.inputs) {
        float sum = sum_of_terms(TERMS, 0, step, row, length, channel);
        write_at(diff_src, view.type, place_in(view, time, row, 0, channel), sum);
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
kernel void store(constant uint *ends, constant Storing *storings, SLOTS(global const float, from),
                  SLOTS(global const float, scales), SLOTS(global void, to), global const int *gave_up) {
    if (gave_up && *gave_up) return;
    Share share = own_share(ends);
    constant Storing *storing = storings + share.slot;
    int row = share.group % storing->rows;
    int gate = share.group / storing->rows % storing->gate_count;
    int direction = share.group / storing->rows / storing->gate_count;
    if (storing->gates[gate] < 0) return;
    global const float *from = IN_SLOT(from, share.slot);
    global const float *scales = IN_SLOT(scales, share.slot);
    global void *to = IN_SLOT(to, share.slot);
    View sums_view = storing->from;
    View scales_view = storing->scales;
    View view = storing->to;
    bool adds = storing->adds;
    int channels = storing->channels;
    FOR_CHANNELS(channels) {
        float sum = read_at(from, F32, place_in(sums_view, storing->gates[gate], row, direction, channel));
        if (scales) sum *= scales[place_in(scales_view, 0, 0, direction, channel)];
        ulong place = place_in(view, gate, row, direction, channel);
        write_at(to, view.type, place, adds ? sum + read_at(to, view.type, place) : sum);
    }
}
