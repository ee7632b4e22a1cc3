// A group's product of resident weights with a band of 8 * TILES rows, which other groups may still be writing.
//
// The group's WARPS warps share the length of a row, a few chunks each, and add up their sums through local memory.
// A row's place starts as all ones. A lane loads its part of the operand straight from there until no such NaN is
// left in it: the data is its own flag, so handing it on costs one trip through the cache.

#define ITEMS (32 * WARPS)
#define BAND (8 * TILES)
#define OCTETS (CELLS / 8)
#define MOST_CHUNKS (CHUNKS > PROJ_CHUNKS ? CHUNKS : PROJ_CHUNKS)
#define FRAGMENTS (4 * PLANES)  // of weights, for eight cells and one chunk
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts
#define LANES_SIZE (HOPPER ? 1 : MOST_CHUNKS * TILES * PLANES * ITEMS)
#define FOR_CHUNKS(count) UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) if (chunk < (count))
#define FOR_PIECES UNROLL for (int tile = 0; tile < TILES; tile++) UNROLL for (int plane = 0; plane < PLANES; plane++)

// This lane's part of a band, and where in a matrix it lies.
typedef struct { uint4 pieces[MOST_CHUNKS][TILES][PLANES]; int chunks, width; } Operand;
typedef struct { uint tiles[TILES]; } Places;
typedef struct { float planes[PLANES][TILES][OCTETS][8]; } Sums;

// Rows past the end repeat the last one.
INLINE Places places_of(int first_row, int rows, int width) {
    uint item = get_local_id(0), k = item / 32 * CHUNK + item % 4 * 8;
    Places places;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        int row = min(first_row + 8 * tile + (int)item % 32 / 4, rows - 1);
        places.tiles[tile] = settled(place_in_chunks(row, k, 0, width));
    }
    return places;
}

// If the width is RAGGED, some warps have no last chunk. It stays zero.
INLINE void request(Operand *operand, global const ushort *matrix, Places places) {
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        global const uint4 *at = (global const uint4 *)(matrix + places.tiles[tile]);
        if (!RAGGED || chunk < operand->chunks - 1 || chunk * ITEMS + (int)get_local_id(0) < operand->width)
            operand->pieces[chunk][tile][plane] = load_fresh(at + chunk * PLANES * ITEMS + plane * 32);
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
    return max(both, both << 16) < 0xffff0000u;
}

// Follows a request.
INLINE void await(Operand *operand, global const ushort *matrix, Places places, int *patience, global int *gave_up) {
    if (is_complete(operand)) return;
    do request(operand, matrix, places);
    while (!is_complete(operand) && keep_waiting(patience, gave_up));
    renew(patience);
}

INLINE void publish(global ushort *at, float value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_fresh(at + plane * 8 * CHUNK, min(PLANE_OF(1, plane, value), (ushort)0xfffe));
}

// This warp's part of the sums. Two fragments of weights hold the four gates of eight cells. The first
// `held_count` fragments are in registers.
INLINE Sums multiply(const Operand *operand, int octets, const uint4 *held, int held_count, local const uint4 *stored,
                     local uint4 *lanes) {
    uint item = get_local_id(0);
#if HOPPER
    asm volatile("bar.warp.sync -1;");  // the lanes may have waited for different times
#else
#define LANES (lanes + ((chunk * TILES + tile) * PLANES + plane) * ITEMS)
    FOR_CHUNKS(operand->chunks) FOR_PIECES LANES[item] = operand->pieces[chunk][tile][plane];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    Sums sums = {0};
    FOR_CHUNKS(operand->chunks) UNROLL for (int fragment = 0; fragment < OCTETS * FRAGMENTS; fragment++) {
        int gates = fragment % 2, octet = fragment / 2 % octets, low = fragment / 2 / octets % PLANES;
        int at = chunk * octets * FRAGMENTS + fragment;
        bool later = fragment >= octets * FRAGMENTS / 2;
        FOR_PIECES if (fragment < octets * FRAGMENTS && !(low && plane)) {
            float *own = sums.planes[low + plane][tile][octet] + 4 * gates;
#if HOPPER
            uint4 b = operand->pieces[chunk][tile][plane];
            uint4 a = at < held_count ? held[at] : stored[(at - held_count) * ITEMS + item];
            warp_product(own, a, later ? b.hi : b.lo);
#else
            warp_product(own, stored + at * ITEMS, (local const uint2 *)LANES + later);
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
