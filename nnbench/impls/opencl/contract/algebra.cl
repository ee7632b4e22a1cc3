// A reduction is finish(COMBINATION of MAP of each element), in the type ACC: float, or if EXACT int or long.
// OF_NOTHING is the combination of no elements.
// NORM is 0 for no norm, 1 or 2 for those powers, and 3 for any other. A slot is a vector of RESULTS results.

#if EXACT
#define MASK ACC
#else
#define MASK int
#endif
typedef VECTOR(ACC, WIDTH) Terms;
typedef VECTOR(ACC, RESULTS) Slot;
typedef VECTOR(STORED(DST), RESULTS) DstVector;
typedef struct { float power, floor, addend, root; } Norm;

#define POWER_WIDTH WIDTH
#include "../power.cl"

#define add(a, b) ((a) + (b))
#if EXACT
// Beyond 2^31 a product can only saturate or become 0.
#define multiply(a, b) clamp((a) * (b), -0x80000000l, 0x80000000l)
#define greater(a, b) MOST(a, b)
#define lesser(a, b) LEAST(a, b)
#define TOP INT_MAX
#define BOTTOM INT_MIN
#else
#define multiply(a, b) ((a) * (b))
#if PTX >= 80  // which has one instruction for three
#define OVERLOADED INLINE __attribute__((overloadable))
#define IN_HALVES(name, type) \
    OVERLOADED type name(type a, type b) { return (type)(name(a.lo, b.lo), name(a.hi, b.hi)); }
#define SELECTION(name, instruction) \
    OVERLOADED float name(float a, float b) { \
        asm(instruction ".NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); \
        return a; \
    } \
    IN_HALVES(name, float2) IN_HALVES(name, float4) IN_HALVES(name, float8) IN_HALVES(name, float16)
SELECTION(greater, "max")
SELECTION(lesser, "min")
#else
#define greater(a, b) ((a) != (a) ? (a) : MOST(a, b))
#define lesser(a, b) ((a) != (a) ? (a) : LEAST(a, b))
#endif
#define TOP INFINITY
#define BOTTOM -INFINITY
#endif
#define START ((ACC)(OF_NOTHING))
#define COMBINE(a, b) COMBINATION(a, b)

INLINE Terms terms_of(SrcVector stored, Norm norm) {
#if EXACT
    Terms v = CONVERT(ACC, WIDTH, stored), size = v < 0 ? -v : v;
#else
    Terms v = WIDEN(SRC, WIDTH, stored), size = AS(float, WIDTH, AS(uint, WIDTH, v) & 0x7fffffffu);
#endif
#define same v
#define magnitude size
#define square v * v
#define raised power(size, norm.power)
#define truth v != 0 ? (Terms)1 : (Terms)0
    return MAP;
#undef square
}

// Those terms count whose place, from `first` on, is within `length`.
INLINE Terms terms_within(Terms terms, Index first, Index length) {
    int low = LEAST(MOST(-first, 0), WIDTH), high = LEAST(MOST(length - first, 0), WIDTH);
    VECTOR(int, WIDTH) counted = -1 << low & ~(-1 << high) & (VECTOR(int, WIDTH))1 << LANE_NUMBERS(WIDTH);
    return CONVERT(MASK, WIDTH, counted) != 0 ? terms : START;
}

#define FOLD(n, half_n) \
    INLINE ACC fold##n(VECTOR(ACC, n) v) { return fold##half_n(COMBINE(v.lo, v.hi)); }
#define fold1(v) (v)
FOLD(2, 1) FOLD(4, 2) FOLD(8, 4) FOLD(16, 8)

// `count` is 1, or that of a mean.
INLINE DstVector finish(Slot total, Index count, Norm norm) {
#if EXACT && WHOLE_DST
    if (count != 1) {  // to the nearest, ties to even
        Slot whole = total / (ACC)count, rest = total - whole * (ACC)count, one = total < 0 ? (Slot)-1 : (Slot)1;
        total = rest * one + (whole & 1) > (ACC)count - rest * one ? whole + one : whole;
    }
    return SATURATE(STORED(DST), RESULTS, total);
#else
    VECTOR(float, RESULTS) value = CONVERT(float, RESULTS, total);
    if (count != 1) value /= (float)count;
#if NORM
    value = (value < norm.floor ? norm.floor : value) + norm.addend;
    if (NORM == 2 && norm.root != 1.0f) value = ON_NVIDIA ? native_sqrt(value) : sqrt(value);  // good to an ulp
    if (NORM == 3 && norm.root != 1.0f) {
        union { Powers all; VECTOR(float, RESULTS) first; } root = {(Powers)(value)};
        root.all = power(root.all, norm.root);
        value = root.first;
    }
#endif
    return NARROW(DST, RESULTS, value);
#endif
}
