// One recurrent layer: its sizes, its options, and where its tensors lie. layer.py fills these structures.

enum { F32, F16, BF16 };

// A tensor by time, row, direction and channel. An axis that it lacks has the stride 0.
typedef struct {
    ulong offset;
    uint type, time, row, direction, channel;
    uint padding;  // Mesa's rusticl miscounts a structure that ends in implicit padding
} View;

typedef struct { int kind; float alpha, beta; } Activation;
typedef struct { Activation gates, candidate, cell; } Activations;

typedef struct {
    View src, h0, c0, dst, hn, cn;
    int steps, rows, directions;
    int feeds;  // 2 if each direction has an input of its own, else 1
    int inputs, recurrents, cells, outputs;  // the widths of x, of h going in, of c, and of h coming out
    int pitch;  // the padded number of cells
    int reversed;  // a bit for each direction
    int by_step, zero_empty, couple;
    int padding;
    float clip, output_gate_clip, cell_clip, proj_clip;  // infinite if off
    Activations first, second;
} Layer;

// The arguments that open every kernel's list. What the problem lacks is null.
#define LAYER_ARGUMENTS \
    const Layer p, global const int *lens, global const float *bias, global const float *peep, \
    global const float *proj_bias, global const STORED(T) *attention, global float *cells, global void *dst, \
    global void *hn, global void *cn, global void *scratch
#define LAYER p, lens, bias, peep, proj_bias, attention, cells, dst, hn, cn, scratch

// This is one instruction on a GPU, where a product of two longs takes five.
INLINE ulong wide_product(uint a, uint b) { return (ulong)a * b; }

INLINE ulong place_in(const View v, int time, int row, int direction, int channel) {
    ulong start = v.offset + wide_product(direction, v.direction) + wide_product(channel, v.channel);
    return start + wide_product(row, v.row) + wide_product(time, v.time);
}

// A tensor that is absent holds zeros.
INLINE float read_at(global const void *tensor, int type, long at) {
    if (!tensor) return 0.0f;
    if (type == F32) return ((global const float *)tensor)[at];
    ushort bits = ((global const ushort *)tensor)[at];
    return type == F16 ? WIDEN(f16, 1, bits) : WIDEN(bf16, 1, bits);
}

INLINE void write_at(global void *tensor, int type, long at, float value) {
    if (type == F32) ((global float *)tensor)[at] = value;
    else ((global ushort *)tensor)[at] = type == F16 ? NARROW(f16, 1, value) : NARROW(bf16, 1, value);
}

#define READ(name, time, row, direction, channel) \
    read_at(name, p.name.type, place_in(p.name, time, row, direction, channel))
#define WRITE(name, time, row, direction, channel, value) \
    write_at(name, p.name.type, place_in(p.name, time, row, direction, channel), value)

INLINE int length_of(const Layer p, global const int *lens, int row) {
    return row >= p.rows ? 0 : lens ? lens[row] : p.steps;
}

// The time whose input a step takes. Steps past a row's length take the times past it.
INLINE int time_of(const Layer p, int direction, int step, int length) {
    return (p.reversed >> direction & 1) && step < length ? length - 1 - step : step;
}

INLINE global float *cell_state(const Layer p, global float *cells, int direction, int row, int cell) {
    return cells + cell + wide_product(direction * p.rows + row, p.pitch);
}

// What a cell carries from the first round of a step into the second. It lies after all c.
INLINE global float *carried_sum(const Layer p, global float *cells, int direction, int row, int cell) {
    return cell_state(p, cells, p.directions + direction, row, cell);
}

// Starts one channel of a row's cells. A row of no steps has its final state already.
INLINE void start_channel(LAYER_ARGUMENTS, global const void *h0, global const void *c0, int direction, int row,
                          int channel) {
    bool empty = !length_of(p, lens, row);
    float c = channel < p.cells ? READ(c0, 0, row, direction, channel) : 0.0f;
    if (channel < p.pitch) *cell_state(p, cells, direction, row, channel) = c;
    if (empty && cn && channel < p.cells) WRITE(cn, 0, row, direction, channel, p.zero_empty ? 0.0f : c);
    if (empty && hn && channel < p.outputs)
        WRITE(hn, 0, row, direction, channel, p.zero_empty ? 0.0f : READ(h0, 0, row, direction, channel));
}

INLINE global STORED(T) *output_at(const Layer p, global void *dst, int direction, int step, int row, int length,
                                   int channel) {
    int time = p.by_step ? step : time_of(p, direction, step, length);
    return (global STORED(T) *)dst + place_in(p.dst, time, row, direction, channel);
}

// Writes one value of h to dst, and in a row's last step to hn.
INLINE void emit_output(LAYER_ARGUMENTS, int direction, int step, int row, int length, int channel, float h) {
    if (row >= p.rows || channel >= p.outputs) return;
    if (dst) STORE(T, 1, step < length ? h : 0.0f, output_at(p, dst, direction, step, row, length, channel));
    if (step == length - 1 && hn) WRITE(hn, 0, row, direction, channel, h);
}

// A kernel that TRAINS takes the tape too, and finds the scales of split weights on the device.
#if TRAINS
#include "../training/tape.cl"
#else
#define AND_TAPE_ARGUMENTS
#define AND_TAPE
#define SCALE_OF_W(from_host) from_host
#define SCALE_OF_R(from_host) from_host
#endif
