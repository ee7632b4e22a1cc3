// The resident recurrence's product in standard OpenCL, for a band of BAND rows.
//
// A work-item holds the four gates' weights of one cell, for one of PARTS slices of k. The group copies the band into
// local memory. One load from there, which neighbouring work-items share, then feeds 16 multiply-adds from registers.
// Here a chunk is four values of k for each slice.
//
// SLOTS     vectors of the band that each work-item puts into local memory at a time
// OVERLAID  the partial sums take the band's place, which costs two more barriers

#define PARTS (ITEMS / CELLS)
#define PART_PITCH CELLS
#define PROJ_CELLS CELLS
#define FRAGMENTS(chunks, cells) (4 * (chunks))
#define PARTS_AT (OVERLAID ? 0 : SLOTS * ITEMS)
#define LOCAL_SIZE GREATER(SLOTS * ITEMS, PARTS_AT + BAND * ITEMS)
#define PIECE_CHUNKS (CELLS / BAND)  // that the group copies with one vector for each work-item
#define PIECES(chunks) (((chunks) + PIECE_CHUNKS - 1) / PIECE_CHUNKS)
#define FOR_PIECES(chunks) UNROLL for (int piece = 0; piece < PIECES(MOST_CHUNKS); piece++) if (piece < PIECES(chunks))
#define FOR_ROWS UNROLL for (int row = 0; row < BAND; row++)

typedef Four Fragment;  // the four gates' weights for one k
typedef struct { uint4 pieces[PIECES(MOST_CHUNKS)]; int chunks, width; } Operand;
typedef struct { uint first; } Places;
typedef struct { float4 rows[BAND]; } Sums;
typedef struct { float4 held[HELD + 1]; global const Fragment *packed; local uint4 *memory; } Product;

INLINE float4 load_fragment(const Product *product, int at) {
    Fragment fragment = (product->packed + (uint)get_local_id(0))[at * ITEMS];
    return WIDEN_FOUR(fragment);
}

INLINE void request_weights(Product *product, float cached_share) {
    UNROLL for (int at = 0; at < HELD; at++) product->held[at] = load_fragment(product, at);
}

INLINE void await_weights(void) {}

// The band's first vectors go to the work-items in the order in which they lie in memory.
INLINE uint own_first_k(void) {
    uint item = get_local_id(0);
    return item / 8 / BAND * CHUNK + item % 8 * 4;
}

INLINE Places places_of(int first_row, int rows, int width) {
    int row = min(first_row + (int)((uint)get_local_id(0) / 8 % BAND), rows - 1);
    Places places = {place_in_chunks(row, own_first_k(), 0, width)};
    return places;
}

// What lies past the width stays zero.
INLINE void request(Operand *operand, global const ushort *matrix, Places places) {
    global const uint4 *at = (global const uint4 *)(matrix + places.first);
    FOR_PIECES(operand->chunks) {
        bool is_last = piece == PIECES(operand->chunks) - 1;
        if (is_last && piece * (4 * ITEMS / BAND) + own_first_k() >= operand->width) continue;
        operand->pieces[piece] = STEPWISE ? at[piece * ITEMS] : load_relaxed(at + piece * ITEMS);
    }
}

INLINE bool is_complete(const Operand *operand) {
    uint greatest = 0;
    FOR_PIECES(operand->chunks) {
        uint4 v = operand->pieces[piece];
        greatest = max(max(greatest, v.x), max(max(v.y, v.z), v.w));
    }
    return greatest != UNWRITTEN_WORD;
}

// `band` holds the chunk's values.
INLINE void multiply_chunk(Sums *sums, const Product *product, int first_fragment, local const float4 *band) {
    float4 weights[4];
    UNROLL for (int k = 0; k < 4; k++) {
        int at = first_fragment + k;
        weights[k] = at < HELD ? product->held[at] : load_fragment(product, at);
    }
    FOR_ROWS {
        float4 values = band[8 * row];
        sums->rows[row] += weights[0] * values.x;
        sums->rows[row] += weights[1] * values.y;
        sums->rows[row] += weights[2] * values.z;
        sums->rows[row] += weights[3] * values.w;
    }
}

INLINE void multiply(Sums *sums, const Operand *operand, const Product *product, int matrix, int cells) {
    uint item = get_local_id(0);
    uint slice = item / CELLS;
    local const float4 *own_slice = (local const float4 *)product->memory + slice / 8 * 8 * BAND + slice % 8;
    UNROLL for (int chunk = 0; chunk < MOST_CHUNKS; chunk++) {
        if (chunk >= operand->chunks) continue;
        int chunk_in_slots = chunk % (SLOTS * PIECE_CHUNKS);
        if (!chunk_in_slots) {
            if (OVERLAID || FUSED || chunk) barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL for (int slot = 0; slot < SLOTS; slot++) {
                int piece = chunk / PIECE_CHUNKS + slot;
                if (piece < PIECES(operand->chunks)) product->memory[slot * ITEMS + item] = operand->pieces[piece];
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        multiply_chunk(sums, product, matrix + FRAGMENTS(chunk, cells), own_slice + chunk_in_slots * PARTS * BAND);
    }
}

// The partial sums lie as [slice][row][cell][gate].
INLINE local const float4 *share(const Sums *sums, Product *product, int cells) {
    uint item = get_local_id(0);
    local float4 *parts = (local float4 *)product->memory + PARTS_AT;
    if (OVERLAID) barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ROWS parts[(item / CELLS * BAND + row) * CELLS + item % CELLS] = sums->rows[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    return parts;
}
