// The recurrence for small and middle batches: one launch, with the weights in registers from step to step.
//
// A group owns CELLS cells, and takes its rows in bands of 8 * TILES. Its WARPS warps share the length of h, CHUNKS
// chunks each, and add up their sums through local memory. The weights of HELD chunks are in registers, and the
// rest in local memory. With a projection, the first groups also own 32 outputs each, of PROJ_CHUNKS chunks a warp.
//
// Every step has its own place for h, which starts as all ones. A lane loads its part of the operand straight from
// there until no such NaN is left in it: the data is its own flag, so a step costs one trip through the cache.

#include "hopper.cl"
#include "recurrence.cl"

#define ITEMS (32 * WARPS)
#define BAND (8 * TILES)
#define OCTETS (CELLS / 8)
#define MOST_CHUNKS (CHUNKS > PROJ_CHUNKS ? CHUNKS : PROJ_CHUNKS)
#define FRAGMENTS (4 * PLANES)  // of weights, for eight cells and one chunk
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts

#define PIECES (MOST_CHUNKS * TILES * PLANES)

typedef struct { uint4 pieces[PIECES]; } Operand;
typedef struct { global const ushort *values; int width, chunks, row, rows; } Band;

#define FOR_PIECES(band) UNROLL for (int piece = 0; piece < PIECES; piece++) if (piece < band.chunks * TILES * PLANES)

// Loads the pieces in `wanted`. What lies past the rows or the width is zero.
INLINE void request(Operand *operand, Band band, uint wanted) {
    uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
    global const uint4 *own = (global const uint4 *)(band.values + place_in_chunks(band.row, warp * CHUNK, 0, band.width));
    FOR_PIECES(band) {
        int plane = piece % PLANES, tile = piece / PLANES % TILES, k = piece / PLANES / TILES * WARPS * CHUNK;
        bool exists = band.row + 8 * tile + lane / 4 < band.rows && k + warp * CHUNK < band.width;
        if (wanted == ~0u) operand->pieces[piece] = 0;
        if (exists && wanted >> piece & 1)
            operand->pieces[piece] = load_fresh(own + lane + place_in_chunks(8 * tile, k, plane, band.width) / 8);
    }
}

INLINE void await(Operand *operand, Band band, int *patience, global int *gave_up) {
    for (;;) {
        uint missing = 0;
        FOR_PIECES(band) {
            uint4 v = operand->pieces[piece];
            uint greatest = max_halves(max_halves(max_halves(v.x, v.y), v.z), v.w);
            missing |= (uint)(greatest >= 0xffff0000u || (ushort)greatest == 0xffff) << piece;
        }
        if (!missing || !keep_waiting(patience, gave_up)) break;
        request(operand, band, missing & ~0u >> 1);
    }
    if (*patience) *patience = PATIENCE;
    rejoin_warp();
}

// Leaves this warp's part of the sums in `parts`, as [warp][row][cell][gate].
INLINE void multiply(const Operand *operand, int chunks, int octets, const uint4 *held, int held_chunks,
                     local const uint4 *stored, local float4 *parts, local uint8 *lanes) {
    uint item = get_local_id(0);
    float sums[PLANES][TILES][OCTETS][8] = {0};
    UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++)
        UNROLL for (int fragment = 0; fragment < OCTETS * FRAGMENTS; fragment++) {
            if (chunk >= chunks || fragment >= octets * FRAGMENTS) continue;
            int gates = fragment % 2, octet = fragment / 2 % octets, plane = fragment / 2 / octets % PLANES;
            int at = chunk * octets * FRAGMENTS + fragment, first_stored = held_chunks * octets * FRAGMENTS;
            uint4 a = at < first_stored ? held[at] : stored[(at - first_stored) * ITEMS + item];
            UNROLL for (int tile = 0; tile < TILES; tile++)
                UNROLL for (int other = 0; other < PLANES; other++) {
                    if (plane && other) continue;
                    uint4 b = operand->pieces[(chunk * TILES + tile) * PLANES + other];
                    bool later = fragment >= octets * FRAGMENTS / 2;
                    warp_product(sums[plane + other][tile][octet] + 4 * gates, a, later ? b.hi : b.lo, lanes);
                }
        }
    parts += (item / 32 * BAND + item % 4 * 2) * (CELLS + 1) + item % 32 / 4;
    UNROLL for (int row = 0; row < 2 * TILES; row++)
        UNROLL for (int octet = 0; octet < OCTETS; octet++) {
            if (octet >= octets) continue;
#define GATE(gate) join_planes(sums[0][row / 2][octet][2 * gate + row % 2], sums[SPLIT][row / 2][octet][2 * gate + row % 2])
            parts[(row / 2 * 8 + row % 2) * (CELLS + 1) + 8 * octet] = (float4)(GATE(0), GATE(1), GATE(2), GATE(3));
        }
}

INLINE float4 total(local const float4 *parts, int row, int cell) {
    float4 sums[2];
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
        float4 part = parts[(warp * BAND + row) * (CELLS + 1) + cell];
        sums[warp % 2] = warp < 2 ? part : sums[warp % 2] + part;
    }
    return sums[0] + sums[1];
}

INLINE void publish(global ushort *values, int width, int row, int k, float value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_fresh(values + place_in_chunks(row, k, plane, width), min(PLANE_OF(1, plane, value), (ushort)0xfffe));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 stored[(CHUNKS - HELD) * OCTETS * FRAGMENTS * ITEMS + 1], stored_proj[PROJ_CHUNKS * FRAGMENTS * ITEMS + 1];
    local float4 both_parts[2 * PARTS_SIZE];  // in turns, which saves a barrier
    local uint8 lanes[HOPPER ? 1 : ITEMS];
    int item = get_local_id(0), group = get_group_id(0), direction = get_group_id(2);
    int bands = padded_rows / BAND, first_row = (uint)get_group_id(1) * bands / (uint)get_num_groups(1) * BAND;
    int end_row = (uint)(get_group_id(1) + 1) * bands / (uint)get_num_groups(1) * BAND;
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

    long h_size = (long)padded_rows * h_width * PLANES, unprojected_size = (long)padded_rows * p.pitch * PLANES;
    global ushort *all_unprojected = h + p.steps * p.directions * h_size;
    float to_operand = 1.0f / (PROJ_CHUNKS ? scales.unprojected : scales.h), to_h = 1.0f / scales.h;
    int patience = PATIENCE, turn = 0, cell = group * CELLS + item % CELLS;
    bool requested = false;
    Operand operand;
    for (int stage = first; stage < end; stage++) {
        int step = PROJ_CHUNKS ? stage / 2 : stage;
        global ushort *old_h = h + (step * p.directions + direction) * h_size, *new_h = old_h + p.directions * h_size;
        global ushort *unprojected = all_unprojected + (step * p.directions + direction) * unprojected_size;
        bool projecting = PROJ_CHUNKS && stage % 2;
        for (int band_row = first_row; !projecting && band_row < end_row; band_row += BAND, turn ^= PARTS_SIZE) {
            Band band = {old_h, h_width, CHUNKS, band_row, p.rows};
            if (!requested) request(&operand, band, ~0u);
            // What the update needs is on its way during the product.
            int row = band_row + item / CELLS, length = item < BAND * CELLS ? length_of(p, lens, row) : 0;
            bool live = step < length && cell < p.cells;
            global float *c = cells + ((long)direction * p.rows + row) * p.pitch + cell;
            VECTOR(STORED(T), 4) input = live ? ALIGNED(T, 4, input_gates(p, from_input, direction, step, row, length, cell)) : (STORED(T))0;
            float old_c = live ? *c : 0.0f;
            float scale = SPLIT && live && !step ? h0_scales[direction * padded_rows + row] : scales.h;

            await(&operand, band, &patience, gave_up);
            multiply(&operand, CHUNKS, OCTETS, held, HELD, stored, both_parts + turn, lanes);
            band.row += BAND;
            requested = band.row < end_row;
            if (!requested && !PROJ_CHUNKS && first_row < band_row && stage + 1 < end)
                band.values = new_h, band.row = first_row, requested = true;
            if (requested) request(&operand, band, ~0u);
            barrier(CLK_LOCAL_MEM_FENCE);

            Cell new = {0};
            if (live) {
                float4 sums = total(both_parts + turn, item / CELLS, item % CELLS);
                new = advance(p, peep, direction, cell, (SPLIT ? sums * scales.r * scale : sums) + WIDEN(T, 4, input), old_c);
            }
            if (item < BAND * CELLS && row < p.rows) {
                float value = SPLIT ? new.h * to_operand : new.h;
                if (PROJ_CHUNKS) publish(unprojected, p.pitch, row, cell, value);
                else if (step + 1 < p.steps) publish(new_h, h_width, row, cell, value);
                *c = new.c;
                if (!PROJ_CHUNKS) emit_output(LAYER, direction, step, row, length, cell, new.h);
                if (step == length - 1) emit_cell(LAYER, direction, row, cell, new.i, new.f, new.o, new.c);
            }
#if MEET
            if (!requested) {
                barrier(CLK_LOCAL_MEM_FENCE);
#if MEET > 1
                uint t0, t1;
                asm volatile("mov.u32 %0, %%clock;" : "=r"(t0));
                do asm volatile("mov.u32 %0, %%clock;" : "=r"(t1)); while (t1 - t0 < MEET);
#endif
            }
#endif
        }
#if PROJ_CHUNKS
        for (int band_row = first_row; projecting && projects && band_row < end_row; band_row += BAND, turn ^= PARTS_SIZE) {
            Band band = {unprojected, p.pitch, PROJ_CHUNKS, band_row, p.rows};
            request(&operand, band, ~0u);
            await(&operand, band, &patience, gave_up);
            multiply(&operand, PROJ_CHUNKS, 1, held, 0, stored_proj, both_parts + turn, lanes);
            barrier(CLK_LOCAL_MEM_FENCE);
            int channel = group * 32 + item % 32;
            for (int row = band_row + item / 32; row < min(band_row + BAND, p.rows); row += WARPS) {
                local const float *parts = (local const float *)(both_parts + turn + (row - band_row) * (CELLS + 1));
                float sum = 0.0f;
                UNROLL for (int warp = 0; warp < WARPS; warp++) sum += parts[4 * warp * BAND * (CELLS + 1) + item % 32];
                float value = project(p, proj_bias, direction * h_width + channel, sum * scales.proj * scales.unprojected);
                if (step + 1 < p.steps) publish(new_h, h_width, row, channel, channel < p.outputs ? value * to_h : 0.0f);
                emit_output(LAYER, direction, step, row, length_of(p, lens, row), channel, value);
            }
        }
#endif
    }
}
