// The resident recurrence's product on tensor cores, for a band of 8 * TILES rows.
//
// The group's warps split k, a few chunks each. A lane loads its part of the band from global memory straight into
// the registers that the MMA takes, so local memory holds only weights and the warps' partial sums.
//
// RAGGED  some warps have no last chunk, which then stays zero
// KEPT    fragments of weights in local memory, after the HELD ones

#define OCTETS (CELLS / 8)
#define PROJ_CELLS 8
#define FRAGMENTS(chunks, cells) ((chunks) * (cells) / 8 * CHUNK_FRAGMENTS)
#define PARTS_SIZE (WARPS * BAND * (CELLS + 1))  // the spare cell avoids bank conflicts
#define KEPT_SIZE (PTX ? KEPT * ITEMS : 0)
#define LANES_SIZE (PTX ? 0 : MOST_CHUNKS * TILES * PLANES * ITEMS)  // the emulation's lanes meet here
#define LOCAL_SIZE (2 * PARTS_SIZE + KEPT_SIZE + LANES_SIZE)
#define FOR_CHUNKS(count) UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) if (chunk < (count))
#define FOR_PIECES UNROLL for (int tile = 0; tile < TILES; tile++) UNROLL for (int plane = 0; plane < PLANES; plane++)

typedef uint4 Fragment;
typedef struct { uint4 pieces[MOST_CHUNKS][TILES][PLANES]; int chunks, width; } Operand;
typedef struct { uint tiles[TILES]; } Places;
typedef struct { float planes[PLANES][TILES][OCTETS][8]; } Sums;

typedef struct {
    Fragment held[HELD + 1];
    global const Fragment *packed;
    local uint4 *memory;
    ulong policy;
    int parts_at;  // the partial sums are double-buffered, which saves a barrier
} Product;

INLINE local uint4 *kept_of(const Product *product) { return product->memory + 2 * PARTS_SIZE; }

INLINE local uint4 *lanes_of(const Product *product) { return kept_of(product) + KEPT_SIZE; }

INLINE void request_weights(Product *product, float cached_share) {
    product->parts_at = 0;
    product->policy = policy_to_keep(cached_share);
#if PTX
    uint item = get_local_id(0);
    UNROLL for (int at = 0; at < HELD; at++) product->held[at] = product->packed[at * ITEMS + item];
    UNROLL for (int at = 0; at < KEPT; at++)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     : : "r"((uint)(size_t)(kept_of(product) + at * ITEMS + item)),
                     "l"(product->packed + (HELD + at) * ITEMS + item));
#endif
}

INLINE void await_weights(void) {
#if PTX
    INSTRUCTION("cp.async.wait_all;");
#endif
}

#if PTX
INLINE Fragment own_fragment(const Product *product, int at) {
    uint item = get_local_id(0);
    if (at < HELD) return product->held[at];
    if (at < HELD + KEPT) return kept_of(product)[(at - HELD) * ITEMS + item];
    uint a, b, c, d;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(product->packed + item + at * ITEMS), "l"(product->policy));
    return (uint4)(a, b, c, d);
}
#endif

INLINE Places places_of(int first_row, int rows, int width) {
    uint item = get_local_id(0);
    uint k = item / 32 * CHUNK + item % 4 * 8;
    Places places;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        int row = min(first_row + 8 * tile + (int)item % 32 / 4, rows - 1);
        places.tiles[tile] = opaque(place_in_chunks(row, k, 0, width));
    }
    return places;
}

INLINE void request(Operand *operand, global const ushort *matrix, Places places) {
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        global const uint4 *at = (global const uint4 *)(matrix + places.tiles[tile]);
        if (!RAGGED || chunk < operand->chunks - 1 || chunk * ITEMS + (int)get_local_id(0) < operand->width)
            operand->pieces[chunk][tile][plane] = load_relaxed(at + chunk * PLANES * ITEMS + plane * 32);
    }
}

// `note` gathers in `seen` whether any half of a word is unwritten, and `saw_unwritten` tells. Hopper's
// instruction for it saves a few percent. But the assembler may then poll a RAGGED chunk only after the others have
// come, which was measured to cost up to a fifth where other loads are on their way too.
#if PTX == 90 && !(RAGGED && (FUSED || BANDS > 1))
INLINE uint note(uint seen, uint word) {
    asm("max.u16x2 %0, %0, %1;" : "+r"(seen) : "r"(word));
    return seen;
}

INLINE bool saw_unwritten(uint seen, uint seen_too) {
    uint both = note(seen, seen_too);
    return max(both, both << 16) >= (uint)UNWRITTEN_HALF << 16;
}
#else
// Subtracting one from each half of ~word sets a top bit that was clear only if one of those halves is zero.
INLINE uint note(uint seen, uint word) { return seen | (~word - 0x00010001u) & word; }

INLINE bool saw_unwritten(uint seen, uint seen_too) { return (opaque(seen) | opaque(seen_too)) & 0x80008000u; }
#endif

INLINE bool is_complete(const Operand *operand) {
    uint seen[2] = {0};
    FOR_CHUNKS(operand->chunks) FOR_PIECES {
        uint4 piece = operand->pieces[chunk][tile][plane];
        seen[0] = note(note(seen[0], piece.x), piece.y);
        seen[1] = note(note(seen[1], piece.z), piece.w);
    }
    return !saw_unwritten(seen[0], seen[1]);
}

// Two fragments hold the four gates of eight cells, for half a chunk.
INLINE void multiply(Sums *sums, const Operand *operand, const Product *product, int matrix, int cells) {
    const int octets = cells / 8;
#if PTX
    asm volatile("bar.warp.sync -1;");  // the lanes may have waited for different times
#else
#define LANES (lanes_of(product) + ((chunk * TILES + tile) * PLANES + plane) * ITEMS)
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_CHUNKS(operand->chunks) FOR_PIECES LANES[get_local_id(0)] = operand->pieces[chunk][tile][plane];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    FOR_CHUNKS(operand->chunks) UNROLL for (int fragment = 0; fragment < FRAGMENTS(1, CELLS); fragment++) {
        if (fragment >= FRAGMENTS(1, cells)) continue;
        int gate_pair = fragment % 2;
        int octet = fragment / 2 % octets;
        int weight_plane = fragment / 2 / octets % PLANES;
        int half_chunk = fragment / 2 / octets / PLANES;
        int at = matrix + FRAGMENTS(chunk, cells) + fragment;
#if PTX
        Fragment a = own_fragment(product, at);
#endif
        FOR_PIECES if (!(weight_plane && plane)) {
            float *own = sums->planes[weight_plane + plane][tile][octet] + 4 * gate_pair;
#if PTX
            uint4 b = operand->pieces[chunk][tile][plane];
            mma(own, a, half_chunk ? b.hi : b.lo);
#else
            local const uint2 *b = (local const uint2 *)(LANES + get_local_id(0) / 32 * 32);
            mma(own, product->packed + at * ITEMS, b + half_chunk);
#endif
        }
    }
}

// The partial sums lie as [warp][row][cell][gate].
INLINE local const float4 *share(const Sums *sums, Product *product, int cells) {
    uint item = get_local_id(0);
    local float4 *parts = (local float4 *)product->memory + product->parts_at;
    local float4 *own = parts + (item / 32 * BAND + item % 4 * 2) * (CELLS + 1) + item % 32 / 4;
    UNROLL for (int row = 0; row < 2 * TILES; row++)
        UNROLL for (int octet = 0; octet < OCTETS; octet++) {
            if (8 * octet >= cells) continue;
            const float *high = sums->planes[0][row / 2][octet] + row % 2;
            const float *mixed = sums->planes[SPLIT][row / 2][octet] + row % 2;
            own[(row / 2 * 8 + row % 2) * (CELLS + 1) + 8 * octet] =
                (float4)(join_planes(high[0], mixed[0]), join_planes(high[2], mixed[2]),
                         join_planes(high[4], mixed[4]), join_planes(high[6], mixed[6]));
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    product->parts_at ^= PARTS_SIZE;
    return parts;
}

#define PARTS WARPS
#define PART_PITCH (CELLS + 1)
