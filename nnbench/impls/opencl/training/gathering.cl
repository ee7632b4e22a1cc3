// Loads from scattered places, and the scale that lets what was loaded be split.

#include "../recurrent/layer.cl"
#include "../recurrent/instructions.cl"
#include "../recurrent/preparing.cl"

#define GREATEST_SHIFT 100  // as in operands.py
#define FOR_EIGHT UNROLL for (int i = 0; i < 8; i++)

INLINE global const void *element_at(global const void *tensor, int type, ulong place) {
    return (global const uchar *)tensor + place * (type == F32 ? 4 : 2);
}

// A null address gives zero. The type is tested outside the loops, so that all loads are on their way at once.
INLINE float8 gather_eight(global const void **at, int type) {
    if (type == F32) {
        float values[8];
        FOR_EIGHT values[i] = at[i] ? *(global const float *)at[i] : 0.0f;
        return VLOAD(8, values);
    }
    ushort bits[8];
    FOR_EIGHT bits[i] = at[i] ? *(global const ushort *)at[i] : 0;
    return type == F16 ? WIDEN(f16, 8, VLOAD(8, bits)) : WIDEN(bf16, 8, VLOAD(8, bits));
}

INLINE float greatest_finite(float8 values) {
    float8 magnitudes = isfinite(values) ? fabs(values) : 0.0f;
    float4 four = max(magnitudes.lo, magnitudes.hi);
    return max(max(four.x, four.y), max(four.z, four.w));
}

// Magnitudes are in the order of their bits.
INLINE void raise_to(volatile local uint *greatest, float magnitude) { atomic_max(greatest, as_uint(magnitude)); }

// As scale_for in operands.py.
INLINE float scale_for(float greatest) {
    return power_of_two(max((as_int(greatest) >> 23) - EXPONENT_BIAS - GREATEST_EXPONENT, -GREATEST_SHIFT));
}
