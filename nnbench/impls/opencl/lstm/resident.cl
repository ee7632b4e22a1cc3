// The recurrence for small and middle batches: one launch, with the weights in registers from step to step.
//
// CELLS        cells that a group owns, in BANDS bands of rows; with several, it loads one while it updates another
// CHUNKS       chunks of h that a warp takes; the weights of HELD are in registers, and the rest in local memory
// PROJ_CHUNKS  0, or the chunks that a warp takes in the projection, of which the first groups own 32 outputs each
//
// Only eight warps run, so every instruction's latency shows. The loop over the steps therefore holds no address
// arithmetic beyond an addition for each pointer, and hardly a branch.

#include "recurrence.cl"
#include "bands.cl"

#define AHEAD (BANDS > 1 && !PROJECTS)
#define ALL_FRAGMENTS (CHUNKS * OCTETS * FRAGMENTS)
#define HELD_FRAGMENTS (HOPPER * HELD * OCTETS * FRAGMENTS)
#define PROJ_FRAGMENTS (PROJ_CHUNKS * FRAGMENTS)
#define FOR_BANDS UNROLL for (int band = 0; band < BANDS; band++)
#define FIRST_ROW(band) (((int)get_group_id(1) * BANDS + (band)) * BAND)
#define DIRECTION ((int)get_group_id(2))
#define OWN_CELL ((int)get_group_id(0) * CELLS + (int)get_local_id(0) % CELLS)
#define OWN_ROW(band) (FIRST_ROW(band) + (int)get_local_id(0) / CELLS)
#define UPDATES (BAND * CELLS == ITEMS || (uint)get_local_id(0) < BAND * CELLS)

// A work-item's cell in one band, with its places in from_input and dst. A padding cell takes no steps.
typedef struct { uint input, output; int length; float c, h_scale; } Own;

INLINE Own take_up(RECURRENCE_ARGUMENTS, int row, int step) {
    Own own = {.length = UPDATES && OWN_CELL < p.cells ? length_of(p, lens, row) : 0};
    own.input = input_gates(p, from_input, DIRECTION, step, row, own.length, OWN_CELL) - from_input;
    own.output = output_at(p, dst, DIRECTION, step, row, own.length, OWN_CELL) - (global STORED(T) *)dst;
    own.c = own.length ? *cell_state(p, cells, DIRECTION, row, OWN_CELL) : 0.0f;
    own.h_scale = SPLIT && own.length && !step ? h0_scales[DIRECTION * padded_rows + row] : scales.h;
    return own;
}

INLINE Four input_of(global const Four *from_input, Own own, int step) {
    return step < own.length ? from_input[own.input] : (Four)0;
}

// `out` is the cell's place in the new h, or in what the projection takes.
INLINE Own update(RECURRENCE_ARGUMENTS, Own own, int band, int step, local const float4 *parts, Four input,
                  global ushort *out) {
    float4 a = total(parts, (uint)get_local_id(0) / CELLS, (uint)get_local_id(0) % CELLS);
    if (SPLIT) a = a * scales.r * own.h_scale;
    Cell new = advance(p, peep, DIRECTION, OWN_CELL, a + WIDEN_FOUR(input), own.c);
    bool live = step < own.length;
    publish(out, live ? new.h * CELL_OUTPUT_SCALE : 0.0f);
    if (!PROJECTS && live && dst) STORE(T, 1, new.h, (global STORED(T) *)dst + own.output);
    if (step == own.length - 1) {
        int row = settled(OWN_ROW(band));
        if (!PROJECTS) emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CELL, new.h);
        emit_cell(LAYER, DIRECTION, row, OWN_CELL, new.i, new.f, new.o, new.c);
    }
    own.c = new.c, own.h_scale = scales.h;
    return own;
}

// Saves c for the next launch, and writes the zeros past the row's length.
INLINE void lay_down(RECURRENCE_ARGUMENTS, Own own, int row) {
    if (own.length) *cell_state(p, cells, DIRECTION, row, OWN_CELL) = own.c;
    for (int step = max(first, own.length); !PROJECTS && UPDATES && step < end; step++)
        emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CELL, 0.0f);
}

INLINE void project_band(RECURRENCE_ARGUMENTS, local const float4 *parts, int step, int first_row,
                         global ushort *new_h) {
    uint item = get_local_id(0), channel = get_group_id(0) * 32 + item % 32;
    for (int row = first_row + item / 32; row < min(first_row + BAND, p.rows); row += WARPS) {
        float4 four = total(parts, row - first_row, item % 32 / 4);
        float2 two = item & 2 ? four.hi : four.lo;
        float value = project(p, proj_bias + DIRECTION * h_width, scales, channel, item & 1 ? two.y : two.x);
        publish(new_h + place_in_chunks(row, channel, 0, h_width), value * scales.to_h);
        emit_output(LAYER, DIRECTION, step, row, length_of(p, lens, row), channel, value);
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 stored[(ALL_FRAGMENTS - HELD_FRAGMENTS) * ITEMS + 1], stored_proj[PROJ_FRAGMENTS * ITEMS + 1];
    local uint4 lanes[LANES_SIZE];
    local float4 both_parts[2 * PARTS_SIZE];  // in turns, which saves a barrier
    uint item = get_local_id(0), group = get_group_id(0);
    bool projects = PROJECTS && group * 32 < h_width;

    uint4 held[HELD_FRAGMENTS + !HOPPER];  // the plain form has all in local memory
    global const uint4 *packed = (global const uint4 *)r;
    packed += (DIRECTION * get_num_groups(0) + group) * ALL_FRAGMENTS * ITEMS;
    UNROLL for (int at = 0; at < ALL_FRAGMENTS; at++)
        if (at < HELD_FRAGMENTS) held[at] = packed[at * ITEMS + item];
        else stored[(at - HELD_FRAGMENTS) * ITEMS + item] = packed[at * ITEMS + item];
    packed = (global const uint4 *)proj + (DIRECTION * h_width / 32 + group) * PROJ_FRAGMENTS * ITEMS;
    UNROLL for (int at = 0; at < PROJ_FRAGMENTS; at++)
        if (projects) stored_proj[at * ITEMS + item] = packed[at * ITEMS + item];

    // Every step has its own place for h, for all directions, and then for what the projection takes.
    uint h_size = padded_rows * h_width * PLANES, unprojected_size = PROJECTS ? padded_rows * p.pitch * PLANES : 0;
    uint step_size = p.directions * (h_size + unprojected_size), out_width = PROJECTS ? p.pitch : h_width;
    uint to_out = PROJECTS ? (p.directions - DIRECTION) * h_size + DIRECTION * unprojected_size : step_size;
    uint own_out = settled(to_out + place_in_chunks(OWN_ROW(0), OWN_CELL, 0, out_width));
    global ushort *old_h = h + times(first / (1 + PROJECTS), step_size) + DIRECTION * h_size;
    int way = p.reversed >> DIRECTION & 1 ? -1 : 1, patience = PATIENCE, turn = 0;
    uint input_stride = settled(way * p.rows * p.pitch);
    uint output_stride = settled((p.by_step ? 1 : way) * p.dst.time);
    Own owns[BANDS];
    Places places[BANDS];
    FOR_BANDS {
        owns[band] = take_up(RECURRENCE, OWN_ROW(band), first / (1 + PROJECTS));
        places[band] = places_of(FIRST_ROW(band), p.rows, h_width);
    }
    Operand operand = {.chunks = CHUNKS, .width = h_width};
    if (AHEAD) request(&operand, old_h, places[0]);
    Four coming = AHEAD ? input_of(from_input, owns[0], first) : (Four)0;

    for (int stage = first; stage < end; stage++) {
        int step = stage / (1 + PROJECTS);
        bool projecting = PROJECTS && stage % 2;
        global ushort *new_h = old_h + step_size;
        if (!projecting) FOR_BANDS {
            int next = (band + 1) % BANDS;
            if (!AHEAD) {
                request(&operand, old_h, places[band]);
                coming = input_of(from_input, owns[band], step);
            }
            await(&operand, old_h, places[band], &patience, gave_up);
            // The compiler waits for all loads as one. So this band's input must be here before the next one's loads.
            Four input = coming;
            owns[band].input += input_stride;
            if (AHEAD) coming = input_of(from_input, owns[next], step + !next);
            if (AHEAD && step + 1 < owns[band].length) prefetch_to_cache(from_input + owns[band].input);
            Sums sums = multiply(&operand, OCTETS, held, HELD_FRAGMENTS, stored, lanes);
            if (AHEAD) request(&operand, next ? old_h : new_h, places[next]);
            share(&sums, OCTETS, both_parts + turn);
            global ushort *out = old_h + (own_out + band * BAND * out_width * PLANES);
            if (UPDATES) owns[band] = update(RECURRENCE, owns[band], band, step, both_parts + turn, input, out);
            owns[band].output += output_stride;
            turn ^= PARTS_SIZE;
            // Whoever asks for the new h too early must ask twice, and crowds the cache.
            if (!AHEAD) pause(CHUNKS * PLANES > 1 ? 150 : 0);
        }
        _Pragma("nounroll") for (int band = 0; projecting && projects && band < BANDS; band++, turn ^= PARTS_SIZE) {
            Operand taken = {.chunks = PROJ_CHUNKS, .width = p.pitch};
            Places from = places_of(FIRST_ROW(band), p.rows, p.pitch);
            request(&taken, old_h + to_out, from);
            await(&taken, old_h + to_out, from, &patience, gave_up);
            Sums sums = multiply(&taken, 1, held, 0, stored_proj, lanes);
            share(&sums, 1, both_parts + turn);
            project_band(RECURRENCE, both_parts + turn, step, FIRST_ROW(band), new_h);
        }
        if (projecting || !PROJECTS) old_h = new_h;
    }
    FOR_BANDS lay_down(RECURRENCE, owns[band], OWN_ROW(band));
}
