// A recurrent layer for a CPU's vector units, with every option. It is fast there because a tile of sums stays in
// registers while the weights stream past in wide vectors, and no group ever waits for another.
//
// WIDTH        cells in a work-item's vector
// GROUP        work-items in a group; together they hold a block of cells
// ROWS, GATES  a register tile: that many rows by one vector from each of that many quarters of a panel
// GATE_COUNT   the cell's gates
// SPAN         blocks in a panel. A panel is the four gates of one block, or with fewer gates, four blocks of one gate.
// QUANTISED    the products are of codes, and int8/codes.cl has all that differs for them
// RECORDS      it is the forward pass of training, and each RECORD writes to the tape
//
// Weights are packed as [direction][panel][quarter][k][cell], so that a tile reads a few plain streams.

#define EXTRAS 2
#define SCRATCH 1
#define PEEPS 1
#define ATTENDS 1
#define RECTIFIES 0
#include "../layer.cl"
#include "../cells/cell.cl"
#include "product.cl"
#if RECORDS
#include "../../training/recording.cl"
#else
#define RECORD(call)
#endif

// Widens src into x, and starts h and the cells. A group takes one row.
kernel void start(LAYER_ARGUMENTS, global const void *src, global const void *h0, global const void *c0,
                  global float *x, int x_pitch, global float *h, int h_pitch) {
    int lane = get_local_id(0);
    int row = get_group_id(0) % p.rows;
    int time = get_group_id(0) / p.rows;
    int direction = get_group_id(1);
    if (time == p.steps) {
        for (int k = lane; k < max(p.pitch, p.outputs); k += GROUP) start_channel(LAYER, h0, c0, direction, row, k);
        for (int k = lane; k < p.recurrents; k += GROUP)
            h[((long)direction * p.rows + row) * h_pitch + k] = READ(h0, 0, row, direction, k);
    } else if (src && direction < p.feeds) {
        x += (((long)direction * p.steps + time) * p.rows + row) * x_pitch;
        global const STORED(T) *from = (global const STORED(T) *)src + place_in(p.src, time, row, direction, 0);
        int k = lane * WIDTH;
        int whole = p.src.channel == 1 ? p.inputs / BLOCK * BLOCK : 0;
        for (; k < whole; k += BLOCK) STORE_FLOATS(LOAD(T, WIDTH, from + k), x + k);
        for (k = whole + lane; k < p.inputs; k += GROUP) x[k] = LOAD(T, 1, from + k * p.src.channel);
    }
}

// W x for all steps.
kernel void multiply_inputs(const Layer p, global float *x, int x_pitch, Weights w, global float *from_input) {
    int direction = get_group_id(2);
    int rows = p.steps * p.rows;
    Matrix in = nth(x, direction % p.feeds, rows, x_pitch);
    Matrix out = nth(from_input, direction, rows, GATE_COUNT * p.pitch);
    multiply_panel(in, w, p.inputs, out, direction, get_group_id(1), share_of(rows, 0));
}

INLINE void emit_outputs(LAYER_ARGUMENTS, int direction, int step, int row, int length, int channel, global float *h) {
    if (dst && p.dst.channel == 1 && channel + WIDTH <= p.outputs && step < length - 1) {
        STORE(T, WIDTH, LOAD_FLOATS(h + channel), output_at(p, dst, direction, step, row, length, channel));
    } else {
        _Pragma("nounroll") for (int lane = channel; lane < channel + WIDTH; lane++)
            emit_output(LAYER, direction, step, row, length, lane, h[lane]);
    }
}

#include "rows.cl"

enum { PRODUCT, UPDATE, PROJECTION, PHASES };

// Runs the phases from `first` up to `end`, counted through all rounds. Groups share the blocks along axis 0 and
// the rows along axis 1. They never wait for each other: where one needs another's cells, the launch ends.
kernel void recur(LAYER_ARGUMENTS, global const float *gain, Weights r, Weights proj, global const float *from_input,
                  global float *all_sums, global float *states, int h_pitch, global float *all_unprojected,
                  int first, int end SCHEME_ARGUMENTS AND_TAPE_ARGUMENTS) {
    int direction = get_group_id(2);
    Range rows = share_of(p.rows, 1);
    int all_spans = p.pitch / BLOCK / SPAN;
    Range spans = share_of(all_spans, 0);
    Range blocks = {spans.first * SPAN, spans.end * SPAN};
    Matrix sums = nth(all_sums, direction, p.rows, GATE_COUNT * p.pitch);
    Matrix unprojected = nth(all_unprojected, direction, p.rows, p.pitch);
    for (int phase = first; phase < end; phase++, group_barrier()) {
        int round = phase / PHASES;
        int step = round / ROUNDS;
        int kind = phase % PHASES;
        Matrix h = nth(states, round % 2 * p.directions + direction, p.rows, h_pitch);
        Matrix next = nth(states, (round + 1) % 2 * p.directions + direction, p.rows, h_pitch);
        Range outputs = proj ? share_of(h_pitch / 4 / BLOCK, 0) : blocks;
        // A span has a panel for each gate, or one for all. The last gate is for the second of two rounds.
        Range gates = {0, GATE_COUNT * SPAN / 4};
        if (ROUNDS == 2) gates = ENDS_STEP(round) ? (Range){GATE_COUNT - 1, GATE_COUNT} : (Range){0, GATE_COUNT - 1};
#if QUANTISED
        Matrix codes = own_codes(p, all_codes, h_pitch);
        if (kind == PRODUCT) encode_for_group(p, lens, scheme, step, h, p.recurrents, rows, codes);
        if (kind == PROJECTION && proj) encode_for_group(p, lens, scheme, step, unprojected, p.cells, rows, codes);
#endif
        // To and fro, so that the weights that were read last are still in the cache.
        for (int i = spans.first; kind == PRODUCT && i < spans.end; i++) {
            int span = round % 2 ? spans.end - 1 - i + spans.first : i;
            for (int gate = gates.first; gate < gates.end; gate++)
                multiply_panel(OPERAND_OF(h), r, p.recurrents, sums, direction, gate * all_spans + span, rows);
        }
        for (int block = outputs.first; kind == PROJECTION && proj && block < outputs.end; block++)
            multiply_panel(OPERAND_OF(unprojected), proj, p.cells, next, direction, block, rows);
        for (int row = rows.first; kind != PRODUCT && row < rows.end; row++) {
            int length = length_of(p, lens, row);
#if QUANTISED
            step = step_of_row(p, scheme, direction, round / ROUNDS, length);
#endif
            global float *new_h = next.values + row * next.pitch;
            long input_row = ((long)direction * p.steps + time_of(p, direction, step, length)) * p.rows + row;
            Site site = {direction, step, row, length};
            if (kind == UPDATE && step < length)
                update_row(LAYER, gain, site, ENDS_STEP(round), blocks, from_input + input_row * sums.pitch,
                           sums.values + row * sums.pitch, proj ? unprojected.values + row * p.pitch : new_h
                           AND_TAPE);
            if (kind != (proj ? PROJECTION : UPDATE) || !ENDS_STEP(round)) continue;
            for (int quarter = 0; quarter < (proj ? 4 : 1); quarter++)
                for (int block = outputs.first; block < outputs.end; block++) {
                    int channel = quarter * (h_pitch / 4) + FIRST_CELL(block);
                    if (proj && channel < p.outputs) {
                        Floats offset = LOAD_FLOATS(proj_bias + direction * h_pitch + channel);
                        RECORD(record_projection(p, TAPE, site, channel, LOAD_FLOATS(new_h + channel) + offset);)
                        STORE_FLOATS(clipped(LOAD_FLOATS(new_h + channel) + offset, p.proj_clip), new_h + channel);
                    }
#if QUANTISED
                    settle_h(p, scheme, cells, site, channel, h.values + row * h.pitch, new_h);
#endif
                    emit_outputs(LAYER, direction, step, row, length, channel, new_h);
                }
        }
    }
}
