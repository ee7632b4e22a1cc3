// The recurrence for small and middle batches: one launch, with the weights in registers from step to step.
//
// A group owns CELLS cells, and takes its rows in bands of 8 * TILES. Its WARPS warps share the length of h, CHUNKS
// chunks each, and add up their sums through local memory. The weights of HELD chunks are in registers, and the
// rest in local memory. With a projection, the first groups also own 32 outputs each, of PROJ_CHUNKS chunks a warp.
// AHEAD loads the next band of h during this one's update.
//
// Every step has its own place for h, which starts as all ones. A lane loads its part of the operand straight from
// there until no such NaN is left in it: the data is its own flag, so a step costs one trip through the cache.

#include "recurrence.cl"

#define ITEMS (32 * WARPS)
#define BAND (8 * TILES)
#define STAGES_A_STEP (PROJ_CHUNKS ? 2 : 1)
#define OCTETS (CELLS / 8)
#define MOST_CHUNKS (CHUNKS > PROJ_CHUNKS ? CHUNKS : PROJ_CHUNKS)
#define FRAGMENTS (4 * PLANES)  // of weights, for eight cells and one chunk
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts
#define FOR_CHUNKS(count) UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) if (chunk < (count))
#define FOR_PIECES UNROLL for (int tile = 0; tile < TILES; tile++) UNROLL for (int plane = 0; plane < PLANES; plane++)

// This lane's part of a band of rows, and where it comes from.
typedef struct {
    uint4 pieces[MOST_CHUNKS][TILES][PLANES];
    global const uint4 *tiles[TILES];
    int chunks, width;
} Operand;

// Rows past the end repeat the last one.
INLINE void aim(Operand *operand, global const ushort *values, int first_row, int rows) {
    uint item = get_local_id(0), k = item / 32 * CHUNK + item % 4 * 8;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        int row = min(first_row + 8 * tile + (int)(item % 32 / 4), rows - 1);
        operand->tiles[tile] = (global const uint4 *)(values + place_in_chunks(row, k, 0, operand->width));
    }
}

// A chunk past the width stays zero.
INLINE void request(Operand *operand) {
    FOR_CHUNKS(operand->chunks) if (chunk < operand->chunks - 1 || chunk * ITEMS + (int)get_local_id(0) < operand->width)
        FOR_PIECES operand->pieces[chunk][tile][plane] = load_fresh(operand->tiles[tile] + chunk * PLANES * ITEMS + plane * 32);
}

INLINE bool is_complete(const Operand *operand) {
    uint greatest[2] = {0};
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        uint4 v = operand->pieces[chunk][tile][plane];
        greatest[0] = max_halves(max_halves(greatest[0], v.x), v.y);
        greatest[1] = max_halves(max_halves(greatest[1], v.z), v.w);
    }
    uint both = max_halves(greatest[0], greatest[1]);
    return max(both, both << 16) < 0xffff0000u;
}

// Follows a request.
INLINE void await(Operand *operand, int *patience, global int *gave_up) {
    while (!is_complete(operand) && keep_waiting(patience, gave_up)) request(operand);
    renew(patience);
    rejoin_warp();
}

// Leaves this warp's part of the sums in `parts`, as [warp][row][cell][gate].
INLINE void multiply(Operand *operand, int octets, const uint4 *held, int held_chunks, local const uint4 *stored,
                     local float4 *parts, local uint8 *lanes) {
    uint item = get_local_id(0);
    float sums[PLANES][TILES][OCTETS][8] = {0};
    FOR_CHUNKS(operand->chunks) {
        UNROLL for (int fragment = 0; fragment < OCTETS * FRAGMENTS; fragment++) {
            if (fragment >= octets * FRAGMENTS) continue;
            int gates = fragment % 2, octet = fragment / 2 % octets, low = fragment / 2 / octets % PLANES;
            int at = chunk * octets * FRAGMENTS + fragment, first_stored = held_chunks * octets * FRAGMENTS;
            uint4 a = at < first_stored ? held[at] : stored[(at - first_stored) * ITEMS + item];
            FOR_PIECES if (!(low && plane)) {
                uint4 b = operand->pieces[chunk][tile][plane];
                bool later = fragment >= octets * FRAGMENTS / 2;
                warp_product(sums[low + plane][tile][octet] + 4 * gates, a, later ? b.hi : b.lo, lanes);
            }
        }
    }
    if (AHEAD) request(operand);
    parts += (item / 32 * BAND + item % 4 * 2) * (CELLS + 1) + item % 32 / 4;
    UNROLL for (int row = 0; row < 2 * TILES; row++)
        UNROLL for (int octet = 0; octet < OCTETS; octet++) {
            if (octet >= octets) continue;
            const float *high = sums[0][row / 2][octet] + row % 2, *mixed = sums[SPLIT][row / 2][octet] + row % 2;
            parts[(row / 2 * 8 + row % 2) * (CELLS + 1) + 8 * octet] =
                (float4)(join_planes(high[0], mixed[0]), join_planes(high[2], mixed[2]),
                         join_planes(high[4], mixed[4]), join_planes(high[6], mixed[6]));
        }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float4 total(local const float4 *parts, int row, int cell) {
    float4 sums[2];
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
        float4 part = parts[(warp * BAND + row) * (CELLS + 1) + cell];
        sums[warp % 2] = warp < 2 ? part : sums[warp % 2] + part;
    }
    return sums[0] + sums[1];
}

INLINE void publish(global ushort *at, float value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_fresh(at + plane * 8 * CHUNK, min(PLANE_OF(1, plane, value), (ushort)0xfffe));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 stored[(CHUNKS - HELD) * OCTETS * FRAGMENTS * ITEMS + 1], stored_proj[PROJ_CHUNKS * FRAGMENTS * ITEMS + 1];
    local float4 both_parts[2 * PARTS_SIZE];  // in turns, which saves a barrier
    local uint8 lanes[HOPPER ? 1 : ITEMS];
    uint item = get_local_id(0), group = get_group_id(0), direction = get_group_id(2), bands = padded_rows / BAND;
    int first_row = (uint)get_group_id(1) * bands / (uint)get_num_groups(1) * BAND;
    int end_row = AHEAD || PROJ_CHUNKS ? (uint)(get_group_id(1) + 1) * bands / (uint)get_num_groups(1) * BAND : first_row + BAND;
    bool projects = PROJ_CHUNKS && group * 32 < h_width;

    uint4 held[HELD * OCTETS * FRAGMENTS];
    global const uint4 *packed = (global const uint4 *)r + item;
    packed += (direction * get_num_groups(0) + group) * CHUNKS * OCTETS * FRAGMENTS * ITEMS;
    UNROLL for (int at = 0; at < CHUNKS * OCTETS * FRAGMENTS; at++)
        if (at < HELD * OCTETS * FRAGMENTS) held[at] = packed[at * ITEMS];
        else stored[(at - HELD * OCTETS * FRAGMENTS) * ITEMS + item] = packed[at * ITEMS];
    packed = (global const uint4 *)proj + (direction * h_width / 32 + group) * PROJ_CHUNKS * FRAGMENTS * ITEMS + item;
    UNROLL for (int at = 0; at < PROJ_CHUNKS * FRAGMENTS; at++)
        if (projects) stored_proj[at * ITEMS + item] = packed[at * ITEMS];

    // A step's place holds h for all directions, and then what the projection takes.
    uint h_size = padded_rows * h_width * PLANES, unprojected_size = PROJ_CHUNKS ? padded_rows * p.pitch * PLANES : 0;
    uint step_size = p.directions * (h_size + unprojected_size);
    uint to_unprojected = (p.directions - direction) * h_size + direction * unprojected_size;
    global ushort *old_h = h + times(first / STAGES_A_STEP, step_size) + direction * h_size;
    int patience = PATIENCE, turn = 0, cell = group * CELLS + item % CELLS;
    Operand operand = {.chunks = CHUNKS, .width = h_width};
    aim(&operand, old_h, first_row, p.rows);
    if (AHEAD) request(&operand);
    for (int stage = first; stage < end; stage++) {
        int step = stage / STAGES_A_STEP;
        bool projecting = PROJ_CHUNKS && stage % 2;
        global ushort *new_h = old_h + step_size, *unprojected = old_h + to_unprojected;
        for (int band = first_row; !projecting && band < end_row; band += BAND, turn ^= PARTS_SIZE) {
            // What the update needs is on its way during the product.
            int row = band + item / CELLS;
            bool updates = item < BAND * CELLS && row < p.rows;
            int length = updates ? length_of(p, lens, row) : 0;
            global float *c = cell_state(p, cells, direction, row, cell);
            global ushort *out = PROJ_CHUNKS ? unprojected + place_in_chunks(row, cell, 0, p.pitch)
                                             : new_h + place_in_chunks(row, cell, 0, h_width);
            Four input = 0;
            float old_c = 0.0f, h_scale = scales.h;
            if (updates) {
                input = *input_gates(p, from_input, direction, step, row, length, cell);
                old_c = *c;
                if (SPLIT && !step) h_scale = h0_scales[direction * padded_rows + row];
                if (AHEAD && step + 1 < p.steps)
                    prefetch_to_cache(input_gates(p, from_input, direction, step + 1, row, length, cell));
            }

            if (!AHEAD) aim(&operand, old_h, band, p.rows), request(&operand);
            await(&operand, &patience, gave_up);
            if (AHEAD) aim(&operand, band + BAND < end_row ? old_h : new_h, band + BAND < end_row ? band + BAND : first_row, p.rows);
            multiply(&operand, OCTETS, held, HELD, stored, both_parts + turn, lanes);

            Cell new;
            if (updates) {
                float4 sums = total(both_parts + turn, item / CELLS, item % CELLS);
                new = advance(p, peep, direction, cell, (SPLIT ? sums * scales.r * h_scale : sums) + WIDEN_FOUR(input), old_c);
                float value = cell < p.cells ? new.h : 0.0f;
                publish(out, SPLIT ? value * (PROJ_CHUNKS ? scales.to_unprojected : scales.to_h) : value);
            }
            if (!AHEAD) barrier(CLK_LOCAL_MEM_FENCE);  // idle warps would only crowd the cache with their asking
            if (updates) {
                *c = new.c;
                if (!PROJ_CHUNKS) emit_output(LAYER, direction, step, row, length, cell, new.h);
                if (step == length - 1) emit_cell(LAYER, direction, row, cell, new.i, new.f, new.o, new.c);
            }
        }
#if PROJ_CHUNKS
        for (int band = first_row; projecting && projects && band < end_row; band += BAND, turn ^= PARTS_SIZE) {
            Operand taken = {.chunks = PROJ_CHUNKS, .width = p.pitch};
            aim(&taken, unprojected, band, p.rows);
            request(&taken);
            await(&taken, &patience, gave_up);
            multiply(&taken, 1, held, 0, stored_proj, both_parts + turn, lanes);
            int channel = group * 32 + item % 32;
            for (int row = band + item / 32; row < min(band + BAND, p.rows); row += WARPS) {
                local const float *parts = (local const float *)(both_parts + turn + (row - band) * (CELLS + 1));
                float sum = 0.0f;
                UNROLL for (int warp = 0; warp < WARPS; warp++) sum += parts[4 * warp * BAND * (CELLS + 1) + item % 32];
                float value = project(p, proj_bias + direction * h_width, scales, channel, sum);
                publish(new_h + place_in_chunks(row, channel, 0, h_width), value * scales.to_h);
                emit_output(LAYER, direction, step, row, length_of(p, lens, row), channel, value);
            }
        }
#endif
        if (projecting || !PROJ_CHUNKS) old_h = new_h;
    }
}
