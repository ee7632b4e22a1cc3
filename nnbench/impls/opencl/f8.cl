// The two 8-bit floats, in the terms of common.cl. They widen by way of f16, which holds all their numbers.

#define stored_f8_e4m3 uchar
#define stored_f8_e5m2 uchar
#define size_f8_e4m3 1
#define size_f8_e5m2 1

#define F8_NAN 0x7f  // in both types
#define F8_SIGN 0x80
#define E5M2_INFINITY 0x7c
#define E4M3_FROM_F16 0x1p8f  // the difference between the biases of their exponents

// narrow_f8 rounds to so many bits of fraction, and gives the code `overflow` beyond the range. A subnormal is rounded
// by adding the power of two from which on floats are spaced as the subnormals are.
#define F8_CONVERSIONS(n) \
    INLINE float##n widen_e4m3_##n(uchar##n v) { \
        ushort##n bits = CONVERT(ushort, n, v); \
        ushort##n magnitude = bits & (ushort)F8_NAN; \
        ushort##n half_bits = magnitude == (ushort)F8_NAN ? (ushort##n)USHRT_MAX : (ushort##n)(magnitude << 7); \
        return widen_half##n(half_bits | (ushort##n)((bits & (ushort)F8_SIGN) << 8)) * E4M3_FROM_F16; \
    } \
    INLINE uchar##n narrow_f8_##n(float##n v, int fraction, int bias, int overflow) { \
        const int dropped = 23 - fraction; \
        const float tiny = as_float((128 - bias) << 23); \
        const float spaced = tiny * (1 << dropped); \
        int##n magnitude = AS(int, n, fabs(v)); \
        int##n rebiased = magnitude - ((127 - bias) << 23); \
        int##n normal = (rebiased + (1 << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped; \
        int##n subnormal = AS(int, n, fabs(v) + spaced) - as_int(spaced); \
        int##n code = magnitude < as_int(tiny) ? subnormal : normal < overflow ? normal : (int##n)overflow; \
        code = v != v ? (int##n)F8_NAN : code; \
        return CONVERT(uchar, n, code | AS(int, n, v) >> 24 & F8_SIGN); \
    }
F8_CONVERSIONS(1)
F8_CONVERSIONS(2)
F8_CONVERSIONS(4)
F8_CONVERSIONS(8)
F8_CONVERSIONS(16)

#define widen_f8_e4m3(n, v) PASTE(widen_e4m3_, n)(v)
#define widen_f8_e5m2(n, v) PASTE(widen_half, n)(CONVERT(ushort, n, v) << 8)
#define narrow_f8_e4m3(n, v) PASTE(narrow_f8_, n)(v, 3, 7, F8_NAN)
#define narrow_f8_e5m2(n, v) PASTE(narrow_f8_, n)(v, 2, 15, E5M2_INFINITY)
