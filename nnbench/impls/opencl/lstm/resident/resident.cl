// The recurrence for small and middle batches: one launch, with the weights on the chip from step to step.
//
// CELLS        cells that a group owns, in BANDS bands of rows; with several, it loads one while it updates another
// CHUNKS       chunks of h that a warp takes
// X_CHUNKS     those of x if FUSED: it multiplies them while h is on its way, and is then the layer's only launch
// PROJ_CHUNKS  those in the projection, of which a group takes 32 outputs for some of its rows
// DELAY        cycles before it asks for the new h: whoever asks too early must ask twice, and hinders the stores
//
// Only eight warps run, so every instruction's latency shows. The loop over the steps therefore holds no address
// arithmetic beyond an addition for each pointer, and hardly a branch.

#include "../recurrence.cl"
#include "bands.cl"

#define OWN_CELL ((int)get_group_id(0) * CELLS + (int)get_local_id(0) % CELLS)
#define UPDATES (BAND * CELLS == ITEMS || (uint)get_local_id(0) < BAND * CELLS)
#include "../state.cl"
#include "norm.cl"

#define AHEAD (BANDS > 1 && !PROJECTS)  // a step's first band is asked for in the step before
#define FOR_BANDS UNROLL for (int band = 0; band < BANDS; band++)
#define FIRST_ROW(band) (((int)get_group_id(1) * BANDS + (band)) * BAND)
#define OWN_ROW(band) (FIRST_ROW(band) + (int)get_local_id(0) / CELLS)
// Among the groups of one direction.
#define GROUPS ((uint)(get_num_groups(0) * get_num_groups(1)))
#define GROUP ((uint)(get_group_id(1) * get_num_groups(0) + get_group_id(0)))
// Where the matrices begin among a group's fragments.
#define R_AT 0
#define PROJ_AT (CHUNKS * OCTETS * FRAGMENTS)
#define W_AT (PROJ_AT + PROJ_CHUNKS * FRAGMENTS)
#define ALL_FRAGMENTS (W_AT + X_CHUNKS * OCTETS * FRAGMENTS)

// Stage -1 of a FUSED recurrence does what prepare.cl would. It cannot clear what is awaited in the same launch.
// So calls take turns with two halves of the workspace, and each leaves the other half UNWRITTEN.
INLINE void start(RECURRENCE_ARGUMENTS, global uint4 *other_half, ulong half_size) {
    uint item = GROUP * ITEMS + (uint)get_local_id(0), items = GROUPS * ITEMS;
    prepare_h0(p, lens, OPERANDS, DIRECTION, items - 1 - item, items);
    prepare_src(p, lens, OPERANDS, DIRECTION, item, items);
    if (lens) _Pragma("nounroll") for (int band = 0; band < BANDS; band++)
        for (int k = OWN_CELL; UPDATES && OWN_ROW(band) < p.rows && k < max(p.pitch, p.outputs); k += p.pitch)
            start_channel(LAYER, h0, c0, DIRECTION, OWN_ROW(band), k);
    for (ulong at = DIRECTION * items + item; at < half_size / 8; at += p.directions * items) other_half[at] = ~0u;
}

INLINE Four input_of(global const Four *from_input, State own, int step) {
    return !FUSED && step < own.length ? from_input[own.input] : (Four)0;
}

INLINE float4 own_total(local const float4 *parts) {
    return total(parts, (uint)get_local_id(0) / CELLS, (uint)get_local_id(0) % CELLS);
}

// `out` is the cell's place in the new h, or in what the projection takes.
INLINE State update(RECURRENCE_ARGUMENTS, State own, int row, int step, local const float4 *parts, float4 from_x,
                  Norm norm, global ushort *out) {
    float4 a = own_total(parts);
    a = (SPLIT ? a * scales.r * own.h_scale : a) + from_x;
    norm.places += wide_product((DIRECTION * p.steps + step) * h.step_rows + row, 2 * NORMS * get_num_groups(0));
    Cell new = NORMS ? update_normalised_cell(p, peep, norm, a, own.c) : update_cell(p, peep, DIRECTION, OWN_CELL, a, own.c);
    if (norm.attempt < NORMS) return own;
    publish(out, step < own.length ? new.h * CELL_OUTPUT_SCALE : 0.0f);
    return finish_step(RECURRENCE, own, row, step, new);
}

// The groups that have the same rows deal out the projection: by outputs, and as far as they are more, by rows.
typedef struct { int channel, first_row, end_row; float bias; } Portion;

INLINE Portion portion_of_projection(RECURRENCE_ARGUMENTS) {
    uint tiles = h.width / 32, sharers = (uint)get_num_groups(0) / tiles, sharer = (uint)get_group_id(0) / tiles;
    uint rows = min(BANDS * BAND, p.rows - FIRST_ROW(0)), each = (rows + sharers - 1) / sharers;
    Portion portion = {(uint)get_group_id(0) % tiles * 32 + (uint)get_local_id(0) % 32};
    portion.first_row = FIRST_ROW(0) + sharer * each;
    portion.end_row = FIRST_ROW(0) + min(rows, (sharer + 1) * each);
    portion.bias = proj_bias[DIRECTION * h.width + portion.channel];
    return portion;
}

INLINE void project_band(RECURRENCE_ARGUMENTS, Portion portion, local const float4 *parts, int step, int first_row,
                         global ushort *new_h) {
    uint item = get_local_id(0);
    for (int row = first_row + item / 32; row < min(first_row + BAND, portion.end_row); row += WARPS) {
        float4 four = total(parts, row - first_row, item % 32 / 4);
        float2 two = item & 2 ? four.hi : four.lo;
        float sum = item & 1 ? two.y : two.x;
        if (SPLIT) sum = sum * scales.proj * scales.unprojected;
        float value = project(p, portion.channel, sum + portion.bias);
        publish(new_h + place_in_chunks(row, portion.channel, 0, h.width), value * scales.to_h);
        emit_output(LAYER, DIRECTION, step, row, length_of(p, lens, row), portion.channel, value);
    }
}

// Each group notes in `halves` which half of the workspace the next call takes. `norms` holds each cell's gains and
// then its biases.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void recur(RECURRENCE_ARGUMENTS, int attempt, global uint *halves, ulong half_size, global const float4 *norms,
           ulong norm_sums) {
    local uint4 kept[HOPPER * KEPT * ITEMS + 1], lanes[LANES_SIZE];
    local float4 both_parts[2 * PARTS_SIZE];  // in turns, which saves a barrier
    halves += DIRECTION * GROUPS + GROUP;
    uint second = FUSED ? *halves : 0;
    Weights weights;
    weights.kept = kept, weights.policy = policy_to_keep(cached_share), weights.packed = (global const uint4 *)packed;
    weights.packed += (DIRECTION * get_num_groups(0) + get_group_id(0)) * ALL_FRAGMENTS * ITEMS;
    request_weights(&weights);
    global uint4 *other_half = (global uint4 *)(workspace + !second * half_size);
    workspace += second * half_size;
    if (FUSED && first < 0) start(RECURRENCE, other_half, half_size);
    if (!HOPPER && first < 0) return;

    // Every step has its own place for h, for all directions, and then for what the projection takes.
    uint h_size = h.step_rows * h.width * PLANES, unprojected_size = PROJECTS * h.step_rows * p.pitch * PLANES;
    uint step_size = p.directions * (h_size + unprojected_size), out_width = PROJECTS ? p.pitch : h.width;
    uint to_out = PROJECTS ? (p.directions - DIRECTION) * h_size + DIRECTION * unprojected_size : step_size;
    uint own_out = opaque(to_out + place_in_chunks(OWN_ROW(0), OWN_CELL, 0, out_width));
    int first_step = max(first, 0) / (1 + PROJECTS), patience = PATIENCE, turn = 0;
    global ushort *old_h = workspace + h.values + wide_product(first_step, step_size) + DIRECTION * h_size;
    global const ushort *x_now = workspace + x.values + wide_product(row_in(x, DIRECTION, first_step, 0), x.width * PLANES);
    uint input_stride = opaque(p.rows * p.pitch), output_stride = output_stride_of(p);
    uint x_stride = opaque(x.step_rows * x.width * PLANES);
    float4 own_bias = FUSED ? gate_bias[DIRECTION * p.pitch + OWN_CELL] : 0.0f;
    Portion portion = PROJECTS ? portion_of_projection(RECURRENCE) : (Portion){0};
    norms += 2 * (DIRECTION * p.pitch + OWN_CELL);
    Norm norm = {norms, norms + 1, (global uint4 *)(workspace + norm_sums), (local float4 *)lanes,
                 HOPPER ? NORMS : attempt, &patience, gave_up};
    State owns[BANDS];
    Places places[BANDS], x_places[BANDS];
    FOR_BANDS {
        owns[band] = load_state(RECURRENCE, OWN_ROW(band), first_step);
        places[band] = places_of(FIRST_ROW(band), p.rows, h.width);
        if (FUSED) x_places[band] = places_of(FIRST_ROW(band), p.rows, x.width);
    }
    Operand state = {.chunks = CHUNKS, .width = h.width}, input = {.chunks = X_CHUNKS, .width = x.width};
    if (FUSED) request(&input, x_now, x_places[0]);
    if (AHEAD) request(&state, old_h, places[0]);
    Four coming = AHEAD ? input_of(from_input, owns[0], first_step) : (Four)0;
    FOR_BANDS if (SPLIT && owns[band].length && !first_step) {
        volatile global float *at = scale_of(workspace, h, row_in(h, DIRECTION, 0, OWN_ROW(band)));
        owns[band].h_scale = await_scale(at, *at, &patience, gave_up);
    }
    await_weights();

    for (int stage = max(first, 0); stage < end; stage++) {
        int step = stage / (1 + PROJECTS);
        bool projecting = PROJECTS && stage % 2;
        global ushort *new_h = old_h + step_size;
        if (!projecting) FOR_BANDS {
            int next = (band + 1) % BANDS, row = OWN_ROW(band);
            bool asked = AHEAD || band, asks_for_next = AHEAD || next;
            Sums sums = {0};
            float4 from_x = own_bias;
#if FUSED
            volatile global float *x_scale_at = scale_of(workspace, x, row_in(x, DIRECTION, step, row));
            float x_scale = SPLIT && owns[band].length ? *x_scale_at : 0.0f;
            await(&input, x_now, x_places[band], &patience, gave_up);
            multiply(&sums, &input, &weights, W_AT, OCTETS, lanes);
#endif
            if (!asked) {
                request(&state, old_h, places[band]);
                coming = input_of(from_input, owns[band], step);
            }
#if FUSED
            request(&input, next ? x_now : (x_now += x_stride), x_places[next]);
            if (SPLIT) {  // the sums of x and of h have different scales
                share(&sums, OCTETS, both_parts + turn);
                x_scale = await_scale(x_scale_at, x_scale, &patience, gave_up);
                if (UPDATES) from_x += own_total(both_parts + turn) * scales.w * x_scale;
                sums = (Sums){0}, turn ^= PARTS_SIZE;
            }
#endif
            await(&state, old_h, places[band], &patience, gave_up);
            // The compiler waits for all loads as one. So this band's input must be here before the next one's loads.
            if (!FUSED) from_x = WIDEN_FOUR(coming);
            owns[band].input += input_stride;
            if (asks_for_next) coming = input_of(from_input, owns[next], step + !next);
            if (!FUSED && BANDS > 1 && step + 1 < owns[band].length) prefetch_to_cache(from_input + owns[band].input);
            multiply(&sums, &state, &weights, R_AT, OCTETS, lanes);
            if (asks_for_next) request(&state, next ? old_h : new_h, places[next]);
            share(&sums, OCTETS, both_parts + turn);
            global ushort *out = old_h + (own_out + band * BAND * out_width * PLANES);
            if (UPDATES) owns[band] = update(RECURRENCE, owns[band], row, step, both_parts + turn, from_x, norm, out);
            owns[band].output += output_stride;
            turn ^= PARTS_SIZE;
            if (!asks_for_next) pause(DELAY);
        }
        if (projecting) _Pragma("nounroll") for (int row = portion.first_row; row < portion.end_row; row += BAND) {
            Operand taken = {.chunks = PROJ_CHUNKS, .width = p.pitch};
            Places from = places_of(row, portion.end_row, p.pitch);
            Sums sums = {0};
            request(&taken, old_h + to_out, from);
            await(&taken, old_h + to_out, from, &patience, gave_up);
            multiply(&sums, &taken, &weights, PROJ_AT, 1, lanes);
            share(&sums, 1, both_parts + turn);
            project_band(RECURRENCE, portion, both_parts + turn, step, row, new_h);
            turn ^= PARTS_SIZE;
        }
        if (projecting || !PROJECTS) old_h = new_h;
    }
    FOR_BANDS store_state(RECURRENCE, owns[band], OWN_ROW(band));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (FUSED && end == p.steps * (1 + PROJECTS) && attempt == NORMS && !get_local_id(0)) *halves = !second;
}
