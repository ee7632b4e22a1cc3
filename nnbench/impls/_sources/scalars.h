// The stored types and their conversions, for C, C++ and CUDA. It includes no header, and every name has our prefix,
// so that it cannot disturb the file that follows it.

#define NNBENCH_STORED(type) nnbench_##type
#define NNBENCH_LOAD(type, pointer) nnbench_widen_##type(*(pointer))
#define NNBENCH_STORE(type, value, pointer) (*(pointer) = nnbench_narrow_##type(value))

#ifdef __CUDACC__
#define NNBENCH_INLINE static __device__ __forceinline__
#define NNBENCH_RINT rintf
#else
#define NNBENCH_INLINE static inline __attribute__((always_inline, unused))
#define NNBENCH_RINT __builtin_rintf
#endif

typedef double nnbench_f64;
typedef float nnbench_f32;
typedef unsigned short nnbench_f16;
typedef unsigned short nnbench_bf16;
typedef int nnbench_s32;
typedef signed char nnbench_s8;
typedef unsigned char nnbench_u8;
typedef unsigned char nnbench_f8_e4m3;
typedef unsigned char nnbench_f8_e5m2;

union nnbench_word {
    float value;
    unsigned bits;
};

NNBENCH_INLINE unsigned nnbench_bits_of(float value) {
    union nnbench_word word;
    word.value = value;
    return word.bits;
}

NNBENCH_INLINE float nnbench_float_of(unsigned bits) {
    union nnbench_word word;
    word.bits = bits;
    return word.value;
}

// By its bits, so that -ffast-math does not remove the test.
NNBENCH_INLINE int nnbench_is_nan(float value) { return (nnbench_bits_of(value) & 0x7fffffffu) > 0x7f800000u; }

// Drops the low bits, rounding to nearest even.
NNBENCH_INLINE unsigned nnbench_round_off(unsigned bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1u + (bits >> dropped & 1u)) >> dropped;
}

// Returns the code of a magnitude in a float with so many bits of fraction, and the code `overflow` beyond its range.
NNBENCH_INLINE unsigned nnbench_short_float(float value, int fraction, unsigned bias, unsigned overflow) {
    unsigned magnitude = nnbench_bits_of(value) & 0x7fffffffu;
    unsigned tiny = (128u - bias) << 23;
    if (magnitude < tiny) {  // the subnormals are the multiples of the inverse of `steps`
        float steps = nnbench_float_of((126u + bias + (unsigned)fraction) << 23);
        return (unsigned)NNBENCH_RINT(nnbench_float_of(magnitude) * steps);
    }
    unsigned code = nnbench_round_off(magnitude - ((127u - bias) << 23), 23 - fraction);
    return code < overflow ? code : overflow;
}

#ifdef __CUDACC__
NNBENCH_INLINE float nnbench_widen_f16(nnbench_f16 stored) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored));
    return value;
}

NNBENCH_INLINE nnbench_f16 nnbench_narrow_f16(float value) {
    nnbench_f16 stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
    return stored;
}
#else
#define NNBENCH_REBIAS ((127u - 15u) << 23)  // from f16's exponent to f32's
#define NNBENCH_SUBNORMAL_STEPS 16777216.0f  // 2^24: the subnormals of f16 are multiples of its inverse

NNBENCH_INLINE float nnbench_widen_f16(nnbench_f16 stored) {
    unsigned sign = (stored & 0x8000u) << 16;
    unsigned magnitude = stored & 0x7fffu;
    if (magnitude >= 0x7c00u) return nnbench_float_of(sign | 0x7f800000u | magnitude << 13);  // infinity or NaN
    if (magnitude >= 0x0400u) return nnbench_float_of(sign | ((magnitude << 13) + NNBENCH_REBIAS));  // normal
    return nnbench_float_of(sign | nnbench_bits_of((float)magnitude / NNBENCH_SUBNORMAL_STEPS));
}

NNBENCH_INLINE nnbench_f16 nnbench_narrow_f16(float value) {
    unsigned sign = nnbench_bits_of(value) >> 16 & 0x8000u;
    return (nnbench_f16)(sign | (nnbench_is_nan(value) ? 0x7e00u : nnbench_short_float(value, 10, 15, 0x7c00u)));
}
#endif

// The nearest whole number from least to greatest, ties to even; 0 for NaN.
NNBENCH_INLINE int nnbench_round_within(float value, int least, int greatest) {
    if (nnbench_is_nan(value)) return 0;
    if (value <= (float)least) return least;
    if (value >= (float)greatest) return greatest;
    return (int)NNBENCH_RINT(value);
}

NNBENCH_INLINE float nnbench_widen_f32(nnbench_f32 stored) { return stored; }
NNBENCH_INLINE float nnbench_widen_bf16(nnbench_bf16 stored) { return nnbench_float_of((unsigned)stored << 16); }
NNBENCH_INLINE float nnbench_widen_s32(nnbench_s32 stored) { return (float)stored; }
NNBENCH_INLINE float nnbench_widen_s8(nnbench_s8 stored) { return stored; }
NNBENCH_INLINE float nnbench_widen_u8(nnbench_u8 stored) { return stored; }

NNBENCH_INLINE nnbench_f32 nnbench_narrow_f32(float value) { return value; }
NNBENCH_INLINE nnbench_s8 nnbench_narrow_s8(float value) { return (nnbench_s8)nnbench_round_within(value, -128, 127); }
NNBENCH_INLINE nnbench_u8 nnbench_narrow_u8(float value) { return (nnbench_u8)nnbench_round_within(value, 0, 255); }

NNBENCH_INLINE nnbench_s32 nnbench_narrow_s32(float value) {
    return nnbench_round_within(value, -2147483647 - 1, 2147483647);
}

NNBENCH_INLINE nnbench_bf16 nnbench_narrow_bf16(float value) {
    return (nnbench_bf16)(nnbench_is_nan(value) ? 0x7fc0u : nnbench_round_off(nnbench_bits_of(value), 16));
}

NNBENCH_INLINE double nnbench_widen_f64(nnbench_f64 stored) { return stored; }
NNBENCH_INLINE nnbench_f64 nnbench_narrow_f64(double value) { return value; }

// The 8-bit floats widen by way of f16, which holds all their numbers. e4m3 has no infinity, and overflows to NaN.
NNBENCH_INLINE float nnbench_widen_f8_e5m2(nnbench_f8_e5m2 stored) {
    return nnbench_widen_f16((nnbench_f16)(stored << 8));
}

NNBENCH_INLINE float nnbench_widen_f8_e4m3(nnbench_f8_e4m3 stored) {
    unsigned magnitude = (stored & 0x7fu) == 0x7fu ? 0x7e00u : (stored & 0x7fu) << 7;
    return nnbench_widen_f16((nnbench_f16)((stored & 0x80u) << 8 | magnitude)) * 256.0f;  // the biases differ by 8
}

NNBENCH_INLINE unsigned char nnbench_narrow_f8(float value, int fraction, unsigned bias, unsigned overflow) {
    unsigned magnitude = nnbench_is_nan(value) ? 0x7fu : nnbench_short_float(value, fraction, bias, overflow);
    return (unsigned char)((nnbench_bits_of(value) >> 24 & 0x80u) | magnitude);
}

NNBENCH_INLINE nnbench_f8_e4m3 nnbench_narrow_f8_e4m3(float value) { return nnbench_narrow_f8(value, 3, 7, 0x7fu); }
NNBENCH_INLINE nnbench_f8_e5m2 nnbench_narrow_f8_e5m2(float value) { return nnbench_narrow_f8(value, 2, 15, 0x7cu); }
