// Index arithmetic, and the loads and stores that LRN, concat and contract share. The host defines:
//
//   WIDE        indices have 64 bits
//   GROUP       the number of work-items in a group
//   SRC, WIDTH  the type and the width of the vectors that are loaded
//
// Each kernel has two forms. In the group form, which suits a GPU, neighbouring items touch neighbouring memory.
// With GROUP at 1 it takes the serial form, which suits a CPU: long loops over vectors, and no barriers.

#if WIDE
#define INDEX long
#else
#define INDEX int
#endif
typedef INDEX Index;
typedef PASTE(u, INDEX) Offset;  // unsigned sums stay in 32 bits until they are added to a pointer
typedef struct { Index value, multiplier, shift; } Divisor;  // see indexing.py
typedef STORED(SRC) Src;
typedef VECTOR(STORED(SRC), WIDTH) SrcVector;

#define SERIAL (GROUP == 1)
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
// A serial kernel does its work in a BODY function, since PoCL would compile the kernel's own code three times.
#if SERIAL
#define BODY OUT_OF_LINE void
#else
#define BODY INLINE void
#endif
#define GLOBAL_ID ((Index)get_group_id(0) * GROUP + (Index)get_local_id(0))
#define NO_UNROLL _Pragma("unroll 1")
#if SERIAL
#define UNROLL_IN_GROUPS NO_UNROLL
#else  // where constant indices keep an array in registers
#define UNROLL_IN_GROUPS UNROLL
#endif
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define WARP 32  // neighbouring items, whose accesses a GPU coalesces
#define WIDEST_ACCESS 16  // bytes that one item of a GPU moves at once

// LANE_NUMBERS is the vector (0, 1, ...). A LANES union reaches a vector's lanes by their numbers.
#define LANE_NUMBERS(n) PASTE(lane_numbers_, n)
#define lane_numbers_1 0
#define lane_numbers_2 (int2)(0, 1)
#define lane_numbers_4 (int4)(0, 1, 2, 3)
#define lane_numbers_8 (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#define lane_numbers_16 (int16)(lane_numbers_8, lane_numbers_8 + 8)
#define LANES(scalar, n) union { VECTOR(scalar, n) all; scalar lane[n]; }

// Leaves the quotient in `*number`, and returns the remainder.
INLINE Index div_mod(Index *number, Divisor divisor) {
#if WIDE
    Index quotient = *number / divisor.value;
#elif ON_CPU  // where mul_hi is a call
    Index quotient = ((ulong)*number * (uint)divisor.multiplier >> 32) + *number >> divisor.shift;
#else
    Index quotient = (mul_hi((uint)*number, (uint)divisor.multiplier) + (uint)*number) >> divisor.shift;
#endif
    Index remainder = *number - quotient * divisor.value;
    *number = quotient;
    return remainder;
}

// Tests 0 <= index < size with one comparison.
INLINE bool is_within(Index index, Index size) { return (Offset)index < (Offset)size; }

#define WORD_BITS 32

// Returns one word of a mask for a whole vector, in which the bits from number `first` on are set.
INLINE uint bits_from(int first, int word) {
    return (ulong)UINT_MAX << clamp(first - WORD_BITS * word, 0, WORD_BITS);
}

// A CPU's own prefetcher follows only a few streams.
INLINE void prefetch_cache_line(const global void *p) {
#if CPU_BUILTINS
    __builtin_prefetch((const void *)(size_t)p);
#endif
}

INLINE SrcVector gather(const global Src *p, Index stride) {
    LANES(STORED(SRC), WIDTH) v;
    UNROLL for (int j = 0; j < WIDTH; j++)
        v.lane[j] = p[j * stride];
    return v.all;
}

// In the serial form, this loads the vectors that hang over an end of `size` elements. Lanes outside them are 0.
INLINE SrcVector gather_masked(const global Src *src, Index at, Index stride, Index size) {
    LANES(STORED(SRC), WIDTH) v;
    NO_UNROLL for (int j = 0; j < WIDTH; j++, at += stride)
        v.lane[j] = is_within(at, size) ? src[at] : 0;
    return v.all;
}

// NVIDIA's compiler would split a wide access to short elements into several, so it is made one of 32-bit words.
#define IS_WIDE_AND_SHORT(type, n) (n > 4 && SIZE(type) * n == WIDEST_ACCESS)

// With READ_ONCE, NVIDIA's caches evict these lines first, and so keep what they hold of the tensor until it is read.
INLINE SrcVector load_aligned(const global Src *p) {
#if PTX && READ_ONCE && SIZE(SRC) * WIDTH == WIDEST_ACCESS
    uint a, b, c, d;
    asm("ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(p));
    return AS(STORED(SRC), WIDTH, (uint4)(a, b, c, d));
#elif PTX && IS_WIDE_AND_SHORT(SRC, WIDTH)
    uint a, b, c, d;
    asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(p));
    return AS(STORED(SRC), WIDTH, (uint4)(a, b, c, d));
#elif PTX && WIDTH == 8 && SIZE(SRC) == 1
    uint a, b;
    asm volatile("ld.global.nc.v2.u32 {%0,%1}, [%2];" : "=r"(a), "=r"(b) : "l"(p));
    return AS(STORED(SRC), WIDTH, (uint2)(a, b));
#elif !ON_CPU && IS_WIDE_AND_SHORT(SRC, WIDTH)  // a compiler would fold a mere cast into the load, but not a shift
    uint4 words = *(const global uint4 *)p;
    ushort8 halves;
    halves.even = convert_ushort4(words);
    halves.odd = convert_ushort4(words >> 16);
    return AS(STORED(SRC), WIDTH, halves);
#else
    return ALIGNED(SRC, WIDTH, p);
#endif
}

// With WRITE_ONCE, NVIDIA's caches evict the stored lines first, and so keep more of the inputs.
INLINE void store_words(uint4 v, global void *p) {
#if PTX && WRITE_ONCE
    asm volatile("st.global.cs.v4.u32 [%4], {%0,%1,%2,%3};" : : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(p));
#elif PTX
    asm volatile("st.global.v4.u32 [%4], {%0,%1,%2,%3};" : : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(p));
#else
    // Pairs that are joined by a cast are also rounded by one instruction. Adding a zero that the compiler does not
    // know keeps it from folding the casts into the store.
    ushort8 h = as_ushort8(v);
    uint zero = get_global_offset(0);
    *(global uint4 *)p = (uint4)(as_uint((ushort2)(h.s0, h.s1)) + zero, as_uint((ushort2)(h.s2, h.s3)) + zero,
                                 as_uint((ushort2)(h.s4, h.s5)) + zero, as_uint((ushort2)(h.s6, h.s7)) + zero);
#endif
}

#if PTX && WRITE_ONCE
#define STORES_WORDS(type, n) (SIZE(type) * n == WIDEST_ACCESS)
#else
#define STORES_WORDS(type, n) (!ON_CPU && IS_WIDE_AND_SHORT(type, n))
#endif

// These move stored elements without converting them. The group form needs aligned addresses; the serial form does not.
#if SERIAL
#define LOAD_VECTOR(p) VLOAD(WIDTH, p)
#define STORE_VECTOR(type, n, v, p) VSTORE(n, v, p)
#else
#define LOAD_VECTOR(p) load_aligned(p)
#define STORE_VECTOR(type, n, v, p) \
    do { \
        union { VECTOR(STORED(type), n) all; uint4 words; } bits = {v}; \
        if (STORES_WORDS(type, n)) \
            store_words(bits.words, p); \
        else \
            ALIGNED(type, n, p) = bits.all; \
    } while (0)
#endif

INLINE SrcVector load_masked(const global Src *src, Index at, Index size) {
    return at >= 0 && at + WIDTH <= size ? LOAD_VECTOR(src + at) : gather_masked(src, at, 1, size);
}

// Stores the first `count` of n lanes.
#define STORE_LANES(type, n, v, p, count) \
    do { \
        if ((count) >= n) { \
            STORE_VECTOR(type, n, v, p); \
        } else { \
            LANES(STORED(type), n) partial = {v}; \
            UNROLL_IN_GROUPS for (int lane = 0; lane < (SERIAL ? (count) : n); lane++) { \
                if (lane < (count)) (p)[lane] = partial.lane[lane]; \
            } \
        } \
    } while (0)
