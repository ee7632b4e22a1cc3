// The recurrence for small and middle batches. Each group owns a few cells. It is fast because their weights stay on
// the chip from step to step, and the groups hand each other h through the cache, all in one launch.
//
// CELLS        cells that a group owns, in BANDS bands of rows; with several, it loads one while it updates another
// CHUNKS       chunks of h that a work-item takes
// X_CHUNKS     those of x if FUSED. It multiplies them while h is on its way, and is then the layer's only launch.
// PROJ_CHUNKS  those in the projection
// UNROLLED     the bands' states stay in registers; otherwise they are many, and lie in private memory
// DELAY        cycles before it asks for the new h: whoever asks too early must ask twice, and hinders the stores
// X_IN_DELAY   x is multiplied within the delay, and not after it
// X_LAST       the next x is asked for only when h has come, so that large bands of the two do not hinder each other
//
// At most eight warps run, so every instruction's latency shows. The loop over the steps therefore holds no address
// arithmetic beyond an addition for each pointer, and hardly a branch.

#include "../recurrence.cl"
#include "bands.cl"

#define OWN_CELL ((int)get_group_id(0) * CELLS + (int)get_local_id(0) % CELLS)
#define UPDATES (BAND * CELLS == ITEMS || (uint)get_local_id(0) < BAND * CELLS)
#define FIRST_ROW(band) (((int)get_group_id(1) * BANDS + (band)) * BAND)
#define OWN_ROW(band) (FIRST_ROW(band) + (int)get_local_id(0) / CELLS)
#define AHEAD (BANDS > 1 && !PROJECTS && !STEPWISE)  // a round's first band is asked for in the round before
#if UNROLLED
#define FOR_BANDS UNROLL for (int band = 0; band < BANDS; band++)
#else
#define FOR_BANDS NO_UNROLL for (int band = 0; band < BANDS; band++)
#endif
// Among the groups of one direction.
#define GROUPS ((uint)(get_num_groups(0) * get_num_groups(1)))
#define GROUP ((uint)(get_group_id(1) * get_num_groups(0) + get_group_id(0)))
// Where the matrices begin among a group's fragments.
#define R_AT 0
#define PROJ_AT FRAGMENTS(CHUNKS, CELLS)
#define W_AT (PROJ_AT + FRAGMENTS(PROJ_CHUNKS, PROJ_CELLS))
#define ALL_FRAGMENTS (W_AT + FRAGMENTS(X_CHUNKS, CELLS))

#include "../state.cl"
#include "norm.cl"
#include "projection.cl"
#if BACKWARD
#include "../../training/resident.cl"
#endif

// Phase -1 of a FUSED recurrence does what prepare.cl would. It cannot reset what is awaited in the same launch.
// So calls alternate between two halves of the workspace, and each leaves the other half unwritten.
INLINE void prepare_operands(RECURRENCE_ARGUMENTS, global uint4 *other_half, ulong half_size) {
    uint item = GROUP * ITEMS + (uint)get_local_id(0);
    uint items = GROUPS * ITEMS;
    prepare_h0(p, lens, OPERANDS, DIRECTION, items - 1 - item, items);
    prepare_src(p, lens, OPERANDS, DIRECTION, item, items);
    if (lens) NO_UNROLL for (int band = 0; band < BANDS; band++)
        for (int k = OWN_CELL; UPDATES && OWN_ROW(band) < p.rows && k < max(p.pitch, p.outputs); k += p.pitch)
            start_channel(LAYER, h0, c0, DIRECTION, OWN_ROW(band), k);
    for (ulong at = DIRECTION * items + item; at < half_size / 8; at += p.directions * items)
        other_half[at] = UNWRITTEN_WORD;
}

// A row that has ended may take any value. In a loop over the bands, a load without a condition is scheduled better.
INLINE Four input_of(global const Four *from_input, State own, int step) {
#if BACKWARD
    return 0;
#endif
    if (FUSED) return 0;
    if (!UNROLLED) return from_input[step < own.length ? own.input : 0];
    return step < own.length ? from_input[own.input] : (Four)0;
}

INLINE float4 own_total(local const float4 *parts) {
    return total(parts, (uint)get_local_id(0) / CELLS, (uint)get_local_id(0) % CELLS);
}

// `out` is the cell's place in the new h, or in what the projection takes.
INLINE State update(RECURRENCE_ARGUMENTS, State own, int row, int round, local const float4 *parts, float4 from_x,
                    Norm norm, global ushort *out) {
    int step = round / ROUNDS;
    float4 a = own_total(parts);
    a = (SPLIT ? a * SCALE_OF_R(scales.r) * own.h_scale : a) + from_x;
#if NORMS
    norm.places += wide_product((DIRECTION * p.steps + step) * h.step_rows + row, 2 * NORMS * get_num_groups(0));
    Cell new = update_normalised_cell(p, peep, norm, a, own.c);
    if (norm.attempt < NORMS) return own;
#else
    Cell new = advance_cell(LAYER, own_site(own, row, step), ENDS_STEP(round), a, own.c, &own.carried);
#endif
    if (HAS_H) publish_outputs(handed_on(scales, own, step, new), out);
#if RECORDS
    record_cell(LAYER, TAPE, own_site(own, row, step), ENDS_STEP(round), a, own.c, own.carried);
#endif
    return ENDS_STEP(round) ? finish_step(RECURRENCE, own, row, step, new) : own;
}

// Each group notes in `halves` which half of the workspace the next call takes. `norms` holds each cell's gains and
// then its biases, and the workspace holds the norms' sums from `norm_sums` on.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void recur(RECURRENCE_ARGUMENTS, int attempt, global uint *halves, ulong half_size, global const float4 *norms,
           ulong norm_sums) {
    local uint4 memory[LOCAL_SIZE];
    halves += DIRECTION * GROUPS + GROUP;
    uint in_second_half = FUSED ? *halves : 0;
    Product product;
    product.memory = memory;
    product.packed = (global const Fragment *)packed;
    product.packed += (DIRECTION * get_num_groups(0) + get_group_id(0)) * ALL_FRAGMENTS * ITEMS;
    request_weights(&product, cached_share);
    global uint4 *other_half = (global uint4 *)(workspace + (in_second_half ? 0 : half_size));
    workspace += in_second_half ? half_size : 0;
    if (FUSED && first < 0) prepare_operands(RECURRENCE, other_half, half_size);
    if (FUSED && STEPWISE && first < 0) {
        await_weights();
        return;
    }

    // Every round has its own place for h, for all directions, and then for what the projection takes.
    uint h_size = h.step_rows * h.width * VALUE_SIZE;
    uint unprojected_size = PROJECTS ? h.step_rows * p.pitch * VALUE_SIZE : 0;
    uint round_size = p.directions * (h_size + unprojected_size);
    uint out_width = PROJECTS ? p.pitch : h.width;
    uint to_out = PROJECTS ? (p.directions - DIRECTION) * h_size + DIRECTION * unprojected_size : round_size;
    uint own_out = opaque(to_out + place_in_chunks(OWN_ROW(0), OWN_CHANNEL, 0, out_width));
    int first_round = ROUND_OF(max(first, 0));
    int first_step = first_round / ROUNDS;
    global ushort *old_h = workspace + h.values + wide_product(first_round, round_size) + DIRECTION * h_size;
    global const ushort *x_now = workspace + x.values;
    x_now += wide_product(row_in(x, DIRECTION, first_step, 0), x.width * VALUE_SIZE);
    uint input_stride = opaque(p.rows * p.pitch);
    int output_stride = output_stride_of(p);
    uint x_stride = opaque(x.step_rows * x.width * VALUE_SIZE);

    int patience = first_patience(gave_up);
    float4 own_bias = FUSED ? gate_bias[DIRECTION * p.pitch + OWN_CELL] : 0.0f;
    Portion portion = PROJECTS ? portion_of_projection(RECURRENCE) : (Portion){0};
    Norm norm;
#if NORMS
    norm.gain = norms + 2 * (DIRECTION * p.pitch + OWN_CELL);
    norm.bias = norm.gain + 1;
    norm.places = (global uint4 *)(workspace + norm_sums);
    norm.lanes = (local float4 *)lanes_of(&product);
    norm.attempt = STEPWISE ? attempt : NORMS;
    norm.patience = &patience;
    norm.gave_up = gave_up;
#endif
    State states[BANDS];
    Places places[BANDS], x_places[BANDS];
    FOR_BANDS {
        states[band] = load_state(RECURRENCE, OWN_ROW(band), first_step);
        places[band] = places_of(FIRST_ROW(band), p.rows, h.width);
        if (FUSED) x_places[band] = places_of(FIRST_ROW(band), p.rows, x.width);
    }
    Operand h_band = {.chunks = CHUNKS, .width = h.width};
    Operand x_band = {.chunks = X_CHUNKS, .width = x.width};
    if (FUSED) request(&x_band, x_now, x_places[0]);
    if (AHEAD) request(&h_band, old_h, places[0]);
    Four coming = AHEAD ? input_of(from_input, states[0], first_step) : (Four)0;
    if (SPLIT && (BLENDS || !first_step)) FOR_BANDS {
        if (!states[band].length) continue;
        volatile global float *at = scale_of(workspace, h, row_in(h, DIRECTION, 0, OWN_ROW(band)));
        states[band].h_scale = await_scale(at, *at, &patience, gave_up);
    }
    await_weights();

    uint published_at = 0;
    FOR_PHASES(max(first, 0)) {
        int round = ROUND_OF(phase);
        int step = round / ROUNDS;
        bool projecting = IS_PROJECTION(phase);
        global ushort *new_h = old_h + round_size;
        if (!projecting) FOR_BANDS {
            int next = band + 1 < BANDS ? band + 1 : 0;
            int row = OWN_ROW(band);
            bool asked = AHEAD || band;
            bool asks_for_next = AHEAD || next;
            State own = states[band];
            Sums sums = {0};
            float4 from_x = own_bias;

            // Multiply x, which does not depend on the step before.
#if FUSED
            volatile global float *x_scale_at = scale_of(workspace, x, row_in(x, DIRECTION, step, row));
            float x_scale = SPLIT && own.length ? *x_scale_at : 0.0f;
            await(&x_band, x_now, x_places[band], &patience, gave_up);
            multiply(&sums, &x_band, &product, W_AT, CELLS);
#endif
            if (X_IN_DELAY) pause_from(published_at, DELAY);
            if (!asked) {
                request(&h_band, old_h, places[band]);
                coming = input_of(from_input, own, step);
            }
#if FUSED
            if (!next && ENDS_STEP(round)) x_now += x_stride;
            if (!X_LAST) request(&x_band, x_now, x_places[next]);
            if (SPLIT) {  // the sums of x and of h have different scales
                local const float4 *parts = share(&sums, &product, CELLS);
                x_scale = await_scale(x_scale_at, x_scale, &patience, gave_up);
                if (UPDATES) from_x += own_total(parts) * SCALE_OF_W(scales.w) * x_scale;
                sums = (Sums){0};
            }
#endif

#if BACKWARD
            Turn turn = turn_at(TAPE, DIRECTION, round, row, OWN_CHANNEL);
            Recalled recalled = recall_early(TAPE, turn);
#endif

            // Multiply h. The compiler waits for all loads as one, so this band's W x must be here before the next
            // band's loads start.
            await(&h_band, old_h, places[band], &patience, gave_up);
            if (!FUSED) from_x = WIDEN_FOUR(coming);
            if (ENDS_STEP(round)) own.input += input_stride;
            if (asks_for_next) coming = input_of(from_input, states[next], next ? step : (round + 1) / ROUNDS);
            if (!FUSED && BANDS > 1 && step + 1 < own.length) prefetch_to_cache(from_input + own.input);
            multiply(&sums, &h_band, &product, R_AT, CELLS);
            if (X_LAST) request(&x_band, x_now, x_places[next]);
            if (asks_for_next) request(&h_band, next ? old_h : new_h, places[next]);

            // Update the cells, and publish their outputs.
            local const float4 *parts = share(&sums, &product, CELLS);
            global ushort *out = old_h + (own_out + band * BAND * out_width * VALUE_SIZE);
#if BACKWARD
            if (UPDATES) update_backward(TAPE, turn, recalled, own_total(parts), out);
#else
            if (UPDATES) own = update(RECURRENCE, own, row, round, parts, from_x, norm, out);
#endif
            if (ENDS_STEP(round)) own.output += output_stride;
            states[band] = own;
            if (!STEPWISE && !asks_for_next) pause(X_IN_DELAY ? 0 : DELAY);
            if (X_IN_DELAY) published_at = cycle_count();
        }
        if (projecting) project_portion(RECURRENCE, portion, &product, step, old_h + to_out, new_h, &patience);
        if (projecting || !PROJECTS) old_h = new_h;
    }
    FOR_BANDS store_state(RECURRENCE, states[band], OWN_ROW(band));
    if (!FUSED) return;
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (end == p.steps * STEP_PHASES && attempt == NORMS && !get_local_id(0)) *halves = !in_second_half;
}
