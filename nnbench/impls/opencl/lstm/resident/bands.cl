// A group's product of resident weights with a band of 8 * TILES rows, which other groups may still be writing.
//
// The group's WARPS warps share the length of a row, a few chunks each, and add up their sums through local memory.
// A row's place starts UNWRITTEN. A lane loads its part of the operand straight from there until no such NaN is
// left in it: the data is its own flag, so handing it on costs one trip through the cache.

#define ITEMS (32 * WARPS)
#define BAND (8 * TILES)
#define OCTETS (CELLS / 8)
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define MOST_CHUNKS GREATER(CHUNKS, GREATER(X_CHUNKS, PROJ_CHUNKS))
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts
#define LANES_SIZE (HOPPER ? 1 : MOST_CHUNKS * TILES * PLANES * ITEMS)  // stands in for a warp's instructions
#define FOR_CHUNKS(count) UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) if (chunk < (count))
#define FOR_PIECES UNROLL for (int tile = 0; tile < TILES; tile++) UNROLL for (int plane = 0; plane < PLANES; plane++)

// This lane's part of a band, and where in a matrix it lies.
typedef struct { uint4 pieces[MOST_CHUNKS][TILES][PLANES]; int chunks, width; } Operand;
typedef struct { uint tiles[TILES]; } Places;
typedef struct { float planes[PLANES][TILES][OCTETS][8]; } Sums;

// A group's fragments: the first HELD are in registers, the next KEPT in local memory, and the others only `packed`.
typedef struct { uint4 held[HELD + 1]; local uint4 *kept; global const uint4 *packed; ulong policy; } Weights;

#if HOPPER
INLINE void request_weights(Weights *weights) {
    uint item = get_local_id(0);
    UNROLL for (int at = 0; at < HELD; at++) weights->held[at] = weights->packed[at * ITEMS + item];
    UNROLL for (int at = 0; at < KEPT; at++)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     : : "r"((uint)(size_t)(weights->kept + at * ITEMS + item)),
                     "l"(weights->packed + (HELD + at) * ITEMS + item));
}

INLINE void await_weights(void) { asm volatile("cp.async.wait_all;" : : : "memory"); }

INLINE uint4 own_fragment(const Weights *weights, int at) {
    uint item = get_local_id(0), a, b, c, d;
    if (at < HELD) return weights->held[at];
    if (at < HELD + KEPT) return weights->kept[(at - HELD) * ITEMS + item];
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(weights->packed + item + at * ITEMS), "l"(weights->policy));
    return (uint4)(a, b, c, d);
}
#else
INLINE void request_weights(Weights *weights) {}
INLINE void await_weights(void) {}
#endif

// Rows past the end repeat the last one.
INLINE Places places_of(int first_row, int rows, int width) {
    uint item = get_local_id(0), k = item / 32 * CHUNK + item % 4 * 8;
    Places places;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        int row = min(first_row + 8 * tile + (int)item % 32 / 4, rows - 1);
        places.tiles[tile] = opaque(place_in_chunks(row, k, 0, width));
    }
    return places;
}

// If the width is RAGGED, some warps have no last chunk. It stays zero.
INLINE void request(Operand *operand, global const ushort *matrix, Places places) {
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        global const uint4 *at = (global const uint4 *)(matrix + places.tiles[tile]);
        if (!RAGGED || chunk < operand->chunks - 1 || chunk * ITEMS + (int)get_local_id(0) < operand->width)
            operand->pieces[chunk][tile][plane] = load_relaxed(at + chunk * PLANES * ITEMS + plane * 32);
    }
}

INLINE bool is_complete(const Operand *operand) {
    uint greatest[2] = {0};
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        uint4 v = operand->pieces[chunk][tile][plane];
        greatest[0] = max_halves(max_halves(greatest[0], v.x), v.y);
        greatest[1] = max_halves(max_halves(greatest[1], v.z), v.w);
    }
    uint both = max_halves(greatest[0], greatest[1]);
    return max(both, both << 16) < (uint)UNWRITTEN << 16;
}

// Follows a request.
INLINE void await(Operand *operand, global const ushort *matrix, Places places, int *patience, global int *gave_up) {
    if (is_complete(operand)) return;
    do request(operand, matrix, places);
    while (!is_complete(operand) && keep_waiting(patience, gave_up));
    renew(patience);
}

// `seen` is what a load from there gave.
INLINE float await_scale(volatile global const float *at, float seen, int *patience, global int *gave_up) {
    while (isnan(seen) && keep_waiting(patience, gave_up)) seen = *at;
    return seen;
}

INLINE void publish(global ushort *at, float value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_relaxed(at + plane * 8 * CHUNK, min(PLANE_OF(1, plane, value), (ushort)(UNWRITTEN - 1)));
}

// Adds this warp's part of the product. The matrix begins at the fragment `matrix`, and two fragments hold the four
// gates of eight cells.
INLINE void multiply(Sums *sums, const Operand *operand, const Weights *weights, int matrix, int octets,
                     local uint4 *lanes) {
#if HOPPER
    asm volatile("bar.warp.sync -1;");  // the lanes may have waited for different times
#else
#define LANES (lanes + ((chunk * TILES + tile) * PLANES + plane) * ITEMS)
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_CHUNKS(operand->chunks) FOR_PIECES LANES[get_local_id(0)] = operand->pieces[chunk][tile][plane];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    FOR_CHUNKS(operand->chunks) UNROLL for (int fragment = 0; fragment < OCTETS * FRAGMENTS; fragment++) {
        if (fragment >= octets * FRAGMENTS) continue;
        int gates = fragment % 2, octet = fragment / 2 % octets, low = fragment / 2 / octets % PLANES;
        int at = matrix + chunk * octets * FRAGMENTS + fragment;
        bool later = fragment >= octets * FRAGMENTS / 2;
#if HOPPER
        uint4 a = own_fragment(weights, at);
#endif
        FOR_PIECES if (!(low && plane)) {
            float *own = sums->planes[low + plane][tile][octet] + 4 * gates;
#if HOPPER
            uint4 b = operand->pieces[chunk][tile][plane];
            mma(own, a, later ? b.hi : b.lo);
#else
            local const uint2 *b = (local const uint2 *)(LANES + get_local_id(0) / 32 * 32);
            mma(own, weights->packed + at * ITEMS, b + later);
#endif
        }
    }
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
