// How the tensor cores' operands are stored.
//
// They are 16-bit numbers. An f32 is scaled by a power of two and split into two f16 planes, high and low: three
// of their four products keep 22 bits. Scales undo that, and are 1 for the 16-bit types.

#define SPLIT (SIZE(T) == 4)
#define PLANES (1 + SPLIT)
#define LOW_SCALE 2048.0f  // keeps the low plane clear of f16's subnormals
#define OPERAND PASTE(operand_, T)
#define operand_f32 f16
#define operand_f16 f16
#define operand_bf16 bf16

#define UNWRITTEN 0xffff  // a NaN that no operand holds

typedef struct { float w, r, proj, h, unprojected, to_h, to_unprojected; } Scales;  // the last two are reciprocals

// Values as they are loaded. NVIDIA's compiler would move a ushort8 in halves, and wait to unpack it at once.
#if SPLIT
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

// Aligned, and not written during this launch.
INLINE Eight load_aligned_eight(global const void *at) {
#if PTX && !SPLIT
    uint a, b, c, d;
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(at));
    return (uint4)(a, b, c, d);
#else
    return *(global const Eight *)at;
#endif
}

#define PLANE_OF(n, plane, v) NARROW(OPERAND, n, (plane) ? ((v) - WIDEN(f16, n, NARROW(f16, n, v))) * LOW_SCALE : (v))

// From the sum of the high planes' products, and that of the two mixed ones. An infinity has no low plane.
INLINE float join_planes(float high, float mixed) {
    return !SPLIT || isinf(high) ? high : high + mixed * (1.0f / LOW_SCALE);
}

// K-blocks: a row is cut into k-blocks of 128 bytes, with the planes side by side. A tile of rows has each k-block in one
// piece, with the 16-byte parts of a row permuted as the tensor cores expect to find them in local memory.
#define KBLOCK (64 / PLANES)

INLINE ulong place_in_kblocks(uint row, uint k, int plane, int tile_rows, int width) {
    uint within = row % tile_rows, part = k % KBLOCK / 8 + 4 * plane;
    uint kblock = k / KBLOCK * tile_rows + within;
    return wide_product(row - within, width * PLANES) + (kblock * 64 + (part ^ within % 8) * 8 + k % 8);
}

// Chunks: eight rows by 32 values, of which each lane of a warp takes 16 bytes.
#define CHUNK 32
#define FRAGMENTS (4 * PLANES)  // a warp's loads of the weights for eight cells and one chunk

INLINE uint place_in_chunks(uint row, uint k, int plane, int width) {
    return (row & -8) * width * PLANES + row % 8 * CHUNK + (k / CHUNK * PLANES + plane) * 8 * CHUNK + k % CHUNK;
}
