// The recurrence for small and middle batches: one launch, with the weights in registers from step to step.
//
// A group owns CELLS cells, and takes its rows in bands of 8 * TILES. Its WARPS warps share the length of h, CHUNKS
// chunks each, and add up their sums through local memory. The weights of HELD chunks are in registers, and the
// rest in local memory. With a projection, the first groups also own 32 outputs each, of PROJ_CHUNKS chunks a warp.
// AHEAD, for groups of several bands, loads the next band during this one's update.
//
// Every step has its own place for h, which starts as all ones. A lane loads its part of the operand straight from
// there until no such NaN is left in it: the data is its own flag, so a step costs one trip through the cache.

#include "recurrence.cl"

#define ITEMS (32 * WARPS)
#define BAND (8 * TILES)
#define PROJECTS (PROJ_CHUNKS > 0)
#define OCTETS (CELLS / 8)
#define MOST_CHUNKS (CHUNKS > PROJ_CHUNKS ? CHUNKS : PROJ_CHUNKS)
#define FRAGMENTS (4 * PLANES)  // of weights, for eight cells and one chunk
#define ALL_FRAGMENTS (CHUNKS * OCTETS * FRAGMENTS)
#define HELD_FRAGMENTS (HOPPER * HELD * OCTETS * FRAGMENTS)
#define PROJ_FRAGMENTS (PROJ_CHUNKS * FRAGMENTS)
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts
#define FOR_CHUNKS(count) UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) if (chunk < (count))
#define FOR_PIECES UNROLL for (int tile = 0; tile < TILES; tile++) UNROLL for (int plane = 0; plane < PLANES; plane++)

// This lane's part of a band of rows, and where it comes from.
typedef struct {
    uint4 pieces[MOST_CHUNKS][TILES][PLANES];
    global const uint4 *tiles[TILES];
    int chunks, width;
} Operand;

typedef struct { float planes[PLANES][TILES][OCTETS][8]; } Sums;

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
}

// This warp's part of the sums. Two fragments of weights hold the four gates of eight cells.
INLINE Sums multiply(const Operand *operand, int octets, const uint4 *held, int held_chunks, local const uint4 *stored,
                     local uint4 *lanes) {
    Sums sums = {0};
    uint item = get_local_id(0);
#if HOPPER
    asm volatile("bar.warp.sync -1;");  // the lanes may have waited for different times
#else
#define PIECE ((chunk * TILES + tile) * PLANES + plane)
    FOR_CHUNKS(operand->chunks) FOR_PIECES lanes[PIECE * ITEMS + item] = operand->pieces[chunk][tile][plane];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    FOR_CHUNKS(operand->chunks) UNROLL for (int fragment = 0; fragment < OCTETS * FRAGMENTS; fragment++) {
        if (fragment >= octets * FRAGMENTS) continue;
        int gates = fragment % 2, octet = fragment / 2 % octets, low = fragment / 2 / octets % PLANES;
        int at = chunk * octets * FRAGMENTS + fragment, first_stored = held_chunks * octets * FRAGMENTS;
        bool later = fragment >= octets * FRAGMENTS / 2;
        FOR_PIECES if (!(low && plane)) {
            float *own = sums.planes[low + plane][tile][octet] + 4 * gates;
#if HOPPER
            uint4 a = at < first_stored ? held[at] : stored[(at - first_stored) * ITEMS + item];
            warp_product(own, a, later ? operand->pieces[chunk][tile][plane].hi : operand->pieces[chunk][tile][plane].lo);
#else
            warp_product(own, stored + at * ITEMS, (local const uint2 *)(lanes + PIECE * ITEMS) + later);
#endif
        }
    }
    return sums;
}

// Leaves all warps' sums in `parts`, as [warp][row][cell][gate].
INLINE void share(const Sums *sums, int octets, local float4 *parts) {
    uint item = get_local_id(0);
    parts += (item / 32 * BAND + item % 4 * 2) * (CELLS + 1) + item % 32 / 4;
    UNROLL for (int row = 0; row < 2 * TILES; row++)
        UNROLL for (int octet = 0; octet < OCTETS; octet++) {
            if (octet >= octets) continue;
            const float *high = sums->planes[0][row / 2][octet] + row % 2;
            const float *mixed = sums->planes[SPLIT][row / 2][octet] + row % 2;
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

INLINE void publish(global ushort *values, int width, int row, int k, float value) {
    global ushort *at = values + place_in_chunks(row, k, 0, width);
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_fresh(at + plane * 8 * CHUNK, min(PLANE_OF(1, plane, value), (ushort)0xfffe));
}

// What the update of a work-item's cell needs in one step.
typedef struct { int row, length; Four input; float c, h_scale; } Work;

// Starts to load a band's work, and aims at its operand. The compiler waits for all such loads as one, so an
// update must not need any that started together with the next band's.
INLINE Work fetch(RECURRENCE_ARGUMENTS, Operand *operand, global const ushort *old_h, int step, int band) {
    uint item = get_local_id(0), direction = get_group_id(2), cell = get_group_id(0) * CELLS + item % CELLS;
    Work work = {item < BAND * CELLS ? band + item / CELLS : p.rows, .h_scale = scales.h};
    if (work.row < p.rows && step < p.steps) {
        work.length = length_of(p, lens, work.row);
        work.input = *input_gates(p, from_input, direction, step, work.row, work.length, cell);
        work.c = *cell_state(p, cells, direction, work.row, cell);
        if (SPLIT && !step) work.h_scale = h0_scales[direction * padded_rows + work.row];
        if (AHEAD && step + 1 < p.steps)
            prefetch_to_cache(input_gates(p, from_input, direction, step + 1, work.row, work.length, cell));
    }
    aim(operand, old_h, band, p.rows);
    return work;
}

// `out` is h, or what the projection takes.
INLINE void update(RECURRENCE_ARGUMENTS, Work work, local const float4 *parts, int step, global ushort *out) {
    uint item = get_local_id(0), direction = get_group_id(2), cell = get_group_id(0) * CELLS + item % CELLS;
    Cell new;
    if (work.row < p.rows) {
        float4 sums = total(parts, item / CELLS, item % CELLS);
        if (SPLIT) sums = sums * scales.r * work.h_scale;
        new = advance(p, peep, direction, cell, sums + WIDEN_FOUR(work.input), work.c);
        float scale = !SPLIT ? 1.0f : PROJECTS ? scales.to_unprojected : scales.to_h;
        publish(out, PROJECTS ? p.pitch : h_width, work.row, cell, cell < p.cells ? new.h * scale : 0.0f);
    }
    if (HOPPER && !AHEAD) barrier(CLK_LOCAL_MEM_FENCE);  // idle warps would crowd the cache with their asking
    if (work.row < p.rows) {
        *cell_state(p, cells, direction, work.row, cell) = new.c;
        if (!PROJECTS) emit_output(LAYER, direction, step, work.row, work.length, cell, new.h);
        if (step == work.length - 1) emit_cell(LAYER, direction, work.row, cell, new.i, new.f, new.o, new.c);
    }
}

INLINE void project_band(RECURRENCE_ARGUMENTS, local const float4 *parts, int step, int band, global ushort *new_h) {
    uint item = get_local_id(0), direction = get_group_id(2), channel = get_group_id(0) * 32 + item % 32;
    for (int row = band + item / 32; row < min(band + BAND, p.rows); row += WARPS) {
        float4 four = total(parts, row - band, item % 32 / 4);
        float2 two = item & 2 ? four.hi : four.lo;
        float value = project(p, proj_bias + direction * h_width, scales, channel, item & 1 ? two.y : two.x);
        publish(new_h, h_width, row, channel, value * scales.to_h);
        emit_output(LAYER, direction, step, row, length_of(p, lens, row), channel, value);
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 stored[(ALL_FRAGMENTS - HELD_FRAGMENTS) * ITEMS + 1], stored_proj[PROJ_FRAGMENTS * ITEMS + 1];
    local float4 both_parts[2 * PARTS_SIZE];  // in turns, which saves a barrier
    local uint4 lanes[HOPPER ? 1 : MOST_CHUNKS * TILES * PLANES * ITEMS];
    uint item = get_local_id(0), group = get_group_id(0), direction = get_group_id(2);
    int own_rows = AHEAD || PROJECTS ? (uint)padded_rows / (uint)get_num_groups(1) : BAND;
    int first_row = get_group_id(1) * own_rows, end_row = first_row + own_rows;
    bool projects = PROJECTS && group * 32 < h_width;

    uint4 held[HELD_FRAGMENTS + !HOPPER];
    global const uint4 *packed = (global const uint4 *)r + (direction * get_num_groups(0) + group) * ALL_FRAGMENTS * ITEMS;
    UNROLL for (int at = 0; at < ALL_FRAGMENTS; at++)
        if (at < HELD_FRAGMENTS) held[at] = packed[at * ITEMS + item];
        else stored[(at - HELD_FRAGMENTS) * ITEMS + item] = packed[at * ITEMS + item];
    packed = (global const uint4 *)proj + (direction * h_width / 32 + group) * PROJ_FRAGMENTS * ITEMS;
    UNROLL for (int at = 0; at < PROJ_FRAGMENTS; at++)
        if (projects) stored_proj[at * ITEMS + item] = packed[at * ITEMS + item];

    // A step's place holds h for all directions, and then what the projection takes.
    uint h_size = padded_rows * h_width * PLANES, unprojected_size = PROJECTS ? padded_rows * p.pitch * PLANES : 0;
    uint step_size = p.directions * (h_size + unprojected_size);
    uint to_unprojected = (p.directions - direction) * h_size + direction * unprojected_size;
    global ushort *old_h = h + times(first / (1 + PROJECTS), step_size) + direction * h_size;
    int patience = PATIENCE, turn = 0;
    Operand operand = {.chunks = CHUNKS, .width = h_width};
    Work next;
    if (AHEAD) next = fetch(RECURRENCE, &operand, old_h, first, first_row), request(&operand);
    for (int stage = first; stage < end; stage++) {
        int step = stage / (1 + PROJECTS);
        bool projecting = PROJECTS && stage % 2;
        global ushort *new_h = old_h + step_size, *unprojected = old_h + to_unprojected;
        for (int band = first_row; !projecting && band < end_row; band += BAND, turn ^= PARTS_SIZE) {
            if (!AHEAD) next = fetch(RECURRENCE, &operand, old_h, step, band), request(&operand);
            await(&operand, &patience, gave_up);
            Work work = next;
            bool last = band + BAND == end_row;
            if (AHEAD) next = fetch(RECURRENCE, &operand, last ? new_h : old_h, step + last, last ? first_row : band + BAND);
            Sums sums = multiply(&operand, OCTETS, held, HELD, stored, lanes);
            if (AHEAD) request(&operand);
            share(&sums, OCTETS, both_parts + turn);
            update(RECURRENCE, work, both_parts + turn, step, PROJECTS ? unprojected : new_h);
        }
        for (int band = first_row; projecting && projects && band < end_row; band += BAND, turn ^= PARTS_SIZE) {
            Operand taken = {.chunks = PROJ_CHUNKS, .width = p.pitch};
            aim(&taken, unprojected, band, p.rows);
            request(&taken);
            await(&taken, &patience, gave_up);
            Sums sums = multiply(&taken, 1, held, 0, stored_proj, lanes);
            share(&sums, 1, both_parts + turn);
            project_band(RECURRENCE, both_parts + turn, step, band, new_h);
        }
        if (projecting || !PROJECTS) old_h = new_h;
    }
}
