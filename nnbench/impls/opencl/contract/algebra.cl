// The arithmetic of a reduction: result = finish(COMBINATION of the MAP of each element). The host defines:
//
//   ACC          the accumulator's type: float, or if EXACT then int or long
//   MAP          what is done to each element: unchanged, magnitude, square, raised or truth
//   COMBINATION  add, multiply, greater or lesser
//   IDENTITY     the combination of no elements
//   NORM         NO_NORM, L1_NORM, L2_NORM or LP_NORM
//   LOGICAL      it is `any` or `all`
//   INTEGER_DST  the result has an integer type, and no post-op takes it as a float
//
// For `max` and `min` of 16-bit floats, PAIR_INSTRUCTION names the PTX instruction that takes two of them at once.

#define NO_NORM 0
#define L1_NORM 1
#define L2_NORM 2
#define LP_NORM 3

#if EXACT
#define MASK ACC  // the type that selects between two values of ACC
#else
#define MASK int
#endif
typedef VECTOR(ACC, WIDTH) Mapped;  // one vector of src, after MAP
typedef VECTOR(ACC, RESULTS) Total;  // the accumulator of one output
typedef VECTOR(STORED(DST), RESULTS) DstVector;
#ifdef POST_OPS
#define FINISHED f32
#define Finished VECTOR(float, RESULTS)
#else
#define FINISHED DST
#define Finished DstVector
#endif
typedef struct { float power, floor, addend, root; } Norm;  // (max(sum of |x|^power, floor) + addend)^root

#define POWER_WIDTH WIDTH
#include "../power.cl"

#define add(a, b) ((a) + (b))
#if EXACT
// Beyond 2^31 a product can only saturate or become 0, so it is clamped there and never overflows a long.
#define PRODUCT_LIMIT 0x80000000l
#define multiply(a, b) clamp((a) * (b), -PRODUCT_LIMIT, PRODUCT_LIMIT)
#define greater(a, b) MAX_OF(a, b)
#define lesser(a, b) MIN_OF(a, b)
#define HIGHEST INT_MAX
#define LOWEST INT_MIN
#else
#define multiply(a, b) ((a) * (b))
// greater and lesser pass NaN on, which OpenCL's max and fmax do not.
#if PTX >= 80  // which does in one instruction what else takes three
#define OVERLOADED INLINE __attribute__((overloadable))
#define IN_HALVES(name, type) \
    OVERLOADED type name(type a, type b) { return (type)(name(a.lo, b.lo), name(a.hi, b.hi)); }
#define SELECTION(name, instruction) \
    OVERLOADED float name(float a, float b) { \
        asm(instruction ".NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); \
        return a; \
    } \
    IN_HALVES(name, float2) \
    IN_HALVES(name, float4) \
    IN_HALVES(name, float8) \
    IN_HALVES(name, float16)
SELECTION(greater, "max")
SELECTION(lesser, "min")
#else
#define greater(a, b) ((a) != (a) ? (a) : MAX_OF(a, b))
#define lesser(a, b) ((a) != (a) ? (a) : MIN_OF(a, b))
#endif
#define HIGHEST INFINITY
#define LOWEST -INFINITY
#endif
#define INITIAL ((ACC)(IDENTITY))
#define COMBINE(a, b) COMBINATION(a, b)

#define ALL_BUT_SIGN 0x7fffffffu

INLINE Mapped map(SrcVector stored, Norm norm) {
#if EXACT
    Mapped v = CONVERT(ACC, WIDTH, stored);
    Mapped absolute = v < 0 ? -v : v;
#else
    Mapped v = WIDEN(SRC, WIDTH, stored);
    Mapped absolute = AS(float, WIDTH, AS(uint, WIDTH, v) & ALL_BUT_SIGN);
#endif
#define unchanged v
#define magnitude absolute
#define square v * v
#define raised power(absolute, norm.power)
#if !EXACT && SIZE(SRC) == 2  // LLVM would compare f16 one lane at a time
#define truth (CONVERT(int, WIDTH, stored) & SHRT_MAX) != 0 ? (Mapped)1 : (Mapped)0
#else
#define truth v != 0 ? (Mapped)1 : (Mapped)0
#endif
    return MAP;
#undef square
}

// Replaces the lanes outside a run of `length` elements by the identity. Lane 0 has the position `first` in the run.
INLINE Mapped mask_lanes(Mapped values, Index first, Index length) {
    int low = MIN_OF(MAX_OF(-first, 0), WIDTH);
    int high = MIN_OF(MAX_OF(length - first, 0), WIDTH);
    int valid_lanes = -1 << low & ~(-1 << high);  // a bit for each
    VECTOR(int, WIDTH) is_valid = valid_lanes & (VECTOR(int, WIDTH))1 << LANE_NUMBERS(WIDTH);
    return CONVERT(MASK, WIDTH, is_valid) != 0 ? values : INITIAL;
}

// reduce_lanes<n> combines the lanes of a vector, as a tree.
#define REDUCE_LANES(n, half_n) \
    INLINE ACC reduce_lanes##n(VECTOR(ACC, n) v) { return reduce_lanes##half_n(COMBINE(v.lo, v.hi)); }
#define reduce_lanes1(v) (v)
REDUCE_LANES(2, 1)
REDUCE_LANES(4, 2)
REDUCE_LANES(8, 4)
REDUCE_LANES(16, 8)

// `count` is the number of elements in a mean, and 1 for all other algorithms.
INLINE Finished finish(Total total, Index count, Norm norm) {
#if EXACT && INTEGER_DST
    if (count != 1) {  // round the quotient to the nearest, with ties to even
        Total quotient = total / (ACC)count;
        Total remainder = total - quotient * (ACC)count;
        Total sign = total < 0 ? (Total)-1 : (Total)1;
        total = remainder * sign + (quotient & 1) > (ACC)count - remainder * sign ? quotient + sign : quotient;
    }
    return SATURATE(STORED(DST), RESULTS, total);
#else
    VECTOR(float, RESULTS) value = CONVERT(float, RESULTS, total);
    if (count != 1) value /= (float)count;
#if NORM != NO_NORM
    value = (value < norm.floor ? norm.floor : value) + norm.addend;
    if (NORM == L2_NORM && norm.root != 1.0f)
        value = ON_NVIDIA ? native_sqrt(value) : sqrt(value);  // NVIDIA's native root is good to an ulp
    if (NORM == LP_NORM && norm.root != 1.0f) {
        union { Powers all; VECTOR(float, RESULTS) first; } root = {(Powers)(value)};
        root.all = power(root.all, norm.root);
        value = root.first;
    }
#endif
    return NARROW(FINISHED, RESULTS, value);
#endif
}
