// Addresses and bounded loads. Needs WIDE (64-bit indices), GROUP (work-items in a group),
// and SRC and WIDTH (the type and the length of the vectors that are loaded).

#if WIDE
#define INDEX long
#else
#define INDEX int
#endif
typedef INDEX Index;
typedef PASTE(u, INDEX) Offset;  // unsigned sums stay in 32 bits until they are added to a pointer
typedef struct { Index by, magic, shift; } Divisor;
typedef STORED(SRC) Src;
typedef VECTOR(STORED(SRC), WIDTH) SrcVector;

// With groups of one item, a kernel takes its serial form: long loops over vectors, which suit a CPU.
#define SERIAL (GROUP == 1)
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
// A serial kernel only calls such a function. PoCL would compile a kernel's own body three times.
#if SERIAL
#define BODY static __attribute__((noinline)) void
#else
#define BODY INLINE void
#endif
#define ITEM ((Index)get_group_id(0) * GROUP + (Index)get_local_id(0))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

// The numbers of a vector's lanes, and a way to reach the lanes by number.
#define LANE_NUMBERS(n) PASTE(lane_numbers_, n)
#define lane_numbers_1 0
#define lane_numbers_2 (int2)(0, 1)
#define lane_numbers_4 (int4)(0, 1, 2, 3)
#define lane_numbers_8 (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#define lane_numbers_16 (int16)(lane_numbers_8, lane_numbers_8 + 8)
#define LANES(scalar, n) union { VECTOR(scalar, n) all; scalar lane[n]; }

// Takes the lowest digit off `*number`.
INLINE Index take_digit(Index *number, Divisor base) {
#if WIDE
    Index rest = *number / base.by;
#elif ON_CPU  // where mul_hi is a call
    Index rest = ((ulong)*number * (uint)base.magic >> 32) + *number >> base.shift;
#else
    Index rest = (mul_hi((uint)*number, (uint)base.magic) + (uint)*number) >> base.shift;
#endif
    Index digit = *number - rest * base.by;
    *number = rest;
    return digit;
}

INLINE bool is_within(Index at, Index size) { return (Offset)at < (Offset)size; }

INLINE SrcVector gather(const global Src *p, Index stride) {
    LANES(STORED(SRC), WIDTH) v;
    UNROLL for (int j = 0; j < WIDTH; j++) v.lane[j] = p[j * stride];
    return v.all;
}

// A CPU's own prefetcher follows only a few streams.
INLINE void prefetch_line(const global void *p) {
#if CPU_BUILTINS
    __builtin_prefetch((const void *)(size_t)p);
#endif
}

// For the few vectors that hang over an end of a tensor: lanes outside it are 0.
INLINE SrcVector gather_at_edge(const global Src *src, Index at, Index stride, Index size) {
    LANES(STORED(SRC), WIDTH) v;
    _Pragma("unroll 1") for (int j = 0; j < WIDTH; j++, at += stride) v.lane[j] = is_within(at, size) ? src[at] : 0;
    return v.all;
}

// A group's items move vectors at aligned addresses only; the serial form, at any.
#if SERIAL
#define VECTOR_AT(p) VLOAD(WIDTH, p)
#define PUT_VECTOR(type, n, v, p) VSTORE(n, v, p)
#else
#define VECTOR_AT(p) aligned_vector(p)
#define PUT_VECTOR(type, n, v, p) \
    do { \
        union { VECTOR(STORED(type), n) all; uint4 words; } put = {v}; \
        if (!ON_CPU && n > 4 && SIZE(type) * n == 16) put_words(put.words, p); \
        else ALIGNED(type, n, p) = put.all; \
    } while (0)
#endif

// NVIDIA's compiler would cut 16 bytes of short elements into several accesses.
INLINE SrcVector aligned_vector(const global Src *p) {
#if PTX && WIDTH > 4 && SIZE(SRC) * WIDTH == 16
    uint a, b, c, d;
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(p));
    return AS(STORED(SRC), WIDTH, (uint4)(a, b, c, d));
#elif PTX && WIDTH == 8 && SIZE(SRC) == 1
    uint a, b;
    asm volatile("ld.global.nc.v2.u32 {%0,%1}, [%2];" : "=r"(a), "=r"(b) : "l"(p));
    return AS(STORED(SRC), WIDTH, (uint2)(a, b));
#elif !ON_CPU && WIDTH > 4 && SIZE(SRC) * WIDTH == 16  // a mere cast would be folded into the load, and shifts are not
    uint4 words = *(const global uint4 *)p;
    ushort8 halves;
    halves.even = convert_ushort4(words);
    halves.odd = convert_ushort4(words >> 16);
    return AS(STORED(SRC), WIDTH, halves);
#else
    return ALIGNED(SRC, WIDTH, p);
#endif
}

INLINE void put_words(uint4 v, global void *p) {
#if PTX
    asm volatile("st.global.v4.u32 [%4], {%0,%1,%2,%3};" : : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(p));
#else
    ushort8 halves = as_ushort8(v);
    *(global uint4 *)p = convert_uint4(halves.even) | convert_uint4(halves.odd) << 16;
#endif
}

INLINE SrcVector vector_near_edge(const global Src *src, Index at, Index size) {
    return at >= 0 && at + WIDTH <= size ? VECTOR_AT(src + at) : gather_at_edge(src, at, 1, size);
}

// Stores the first `count` of n lanes.
#define PUT_LANES(type, n, v, p, count) \
    do { \
        if ((count) >= n) { \
            PUT_VECTOR(type, n, v, p); \
        } else { \
            LANES(STORED(type), n) partial = {v}; \
            _Pragma("unroll 1") for (int lane = 0; lane < (count); lane++)(p)[lane] = partial.lane[lane]; \
        } \
    } while (0)
