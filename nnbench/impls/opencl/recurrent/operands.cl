// How the operands of the products are stored. Places in them count ushorts.
//
// FMA  the products are ordinary multiply-adds. x and h are then f32, and the weights keep the problem's type.
//
// Otherwise they are the tensor cores', which take 16-bit numbers. An f32 is then scaled by a power of two and SPLIT
// into two f16 planes, high and low. Three of their four products keep 22 bits. Only split operands have scales.

#define SPLIT (SIZE(T) == 4 && !FMA)
#define PLANES (1 + SPLIT)
#define ELEMENT_SIZE (FMA ? 2 : 1)  // of a value in one plane
#define VALUE_SIZE (PLANES * ELEMENT_SIZE)
#define LOW_SCALE 2048.0f  // keeps the low plane clear of f16's subnormals
#define OPERAND PASTE(operand_, T)
#define operand_f32 f16
#define operand_f16 f16
#define operand_bf16 bf16

// A NaN with all bits set marks an element that has not been written yet. No operand holds it.
#define UNWRITTEN_HALF 0xffff
#define UNWRITTEN_WORD 0xffffffffu

typedef struct { float w, r, proj, h, unprojected, to_h, to_unprojected; } Scales;  // the last two are reciprocals

// Values of the problem's type as they are loaded. NVIDIA's compiler would move a ushort8 in halves, and wait to
// unpack it at once.
#if SIZE(T) == 4
typedef float4 Four;
typedef float8 Eight;
#define WIDEN_FOUR(v) (v)
#define WIDEN_EIGHT(v) (v)
#else
typedef uint2 Four;
typedef uint4 Eight;
#define WIDEN_FOUR(v) WIDEN(T, 4, as_ushort4(v))
#define WIDEN_EIGHT(v) WIDEN(T, 8, as_ushort8(v))
#endif

// The address is aligned, and nothing writes to it during this launch.
INLINE Eight load_aligned_eight(global const void *at) {
#if PTX && SIZE(T) == 2
    uint a, b, c, d;
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(at));
    return (uint4)(a, b, c, d);
#else
    return *(global const Eight *)at;
#endif
}

#define PLANE_OF(n, plane, v) NARROW(OPERAND, n, (plane) ? ((v) - WIDEN(f16, n, NARROW(f16, n, v))) * LOW_SCALE : (v))

// Joins the sum of the high planes' products with that of the two mixed ones. An infinity has no low plane.
INLINE float join_planes(float high, float mixed) {
    return !SPLIT || isinf(high) ? high : high + mixed * (1.0f / LOW_SCALE);
}

// The tiled products cut each row into k-blocks of 128 bytes, with the planes side by side. A tile of rows has each
// k-block in one piece. The eight vectors of 16 bytes in a row are swizzled, so that eight rows can be read from
// local memory without a bank conflict.
#define KBLOCK (64 / VALUE_SIZE)
#define VECTOR_VALUES (8 / ELEMENT_SIZE)

INLINE ulong place_in_kblocks(uint row, uint k, int plane, int tile_rows, int width) {
    uint row_in_tile = row % tile_rows;
    uint vector = (k % KBLOCK / VECTOR_VALUES + 4 * plane) ^ row_in_tile % 8;
    uint in_tile = (k / KBLOCK * tile_rows + row_in_tile) * 64 + vector * 8 + k % VECTOR_VALUES * ELEMENT_SIZE;
    return wide_product(row - row_in_tile, width * VALUE_SIZE) + in_tile;
}

// The solo and the resident recurrence take chunks of CHUNK_ROWS rows by 32 values. For the tensor cores a chunk
// has eight rows, so that each lane of a warp takes 16 bytes.
#define CHUNK 32
#define CHUNK_FRAGMENTS (4 * PLANES)  // a warp's loads of the weights for eight cells and one chunk

INLINE uint place_in_chunks(uint row, uint k, int plane, int width) {
    uint chunk_start = (row & -CHUNK_ROWS) * width * VALUE_SIZE + (k / CHUNK * VALUE_SIZE + plane) * CHUNK_ROWS * CHUNK;
    return chunk_start + (row % CHUNK_ROWS * CHUNK + k % CHUNK) * ELEMENT_SIZE;
}
