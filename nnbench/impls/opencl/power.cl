// power(x, p) is exp2(p * log2(x)) for x >= 0, on vectors of POWER_WIDTH floats. With the built-in pow, a kernel would
// run several times slower than memory allows.

#define Powers VECTOR(float, POWER_WIDTH)

#if PTX
INLINE Powers power(Powers x, float p) {
    LANES(float, POWER_WIDTH) v = {x};
    UNROLL for (int j = 0; j < POWER_WIDTH; j++) {
        float logarithm;
        asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(logarithm) : "f"(v.lane[j]));
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(v.lane[j]) : "f"(p * logarithm));
    }
    return v.all;
}

INLINE Powers reciprocal(Powers x) {
    LANES(float, POWER_WIDTH) v = {x};
    UNROLL for (int j = 0; j < POWER_WIDTH; j++)
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v.lane[j]));
    return v.all;
}
#elif ON_NVIDIA  // where the native functions are the same instructions; elsewhere their accuracy is unknown
INLINE Powers power(Powers x, float p) { return native_exp2(p * native_log2(x)); }
INLINE Powers reciprocal(Powers x) { return native_recip(x); }
#else
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127.0f

// x is 2^exponent * (1 + f), with 1 + f within a factor sqrt(2) of 1. The polynomial is a minimax fit of log2(1 + f),
// good to 1e-7, in Estrin's form.
INLINE Powers binary_logarithm(Powers x) {
    VECTOR(int, POWER_WIDTH) bits = AS(int, POWER_WIDTH, x);
    VECTOR(int, POWER_WIDTH) exponent = (bits - as_int(M_SQRT1_2_F)) >> MANTISSA_BITS;
    Powers f = AS(float, POWER_WIDTH, bits - exponent * (1 << MANTISSA_BITS)) - 1.0f;
    Powers f2 = f * f;
    Powers low = (1.44269477f - 0.721357149f * f) + (0.480939441f - 0.3600872f * f) * f2;
    Powers high = (0.286707546f - 0.250069305f * f) + (0.236889786f - 0.14574296f * f) * f2;
    Powers logarithm = (low + high * (f2 * f2)) * f + CONVERT(float, POWER_WIDTH, exponent);
    return x < FLT_MIN ? -INFINITY : x < INFINITY ? logarithm : x;
}

// t is a whole number plus r, with |r| <= 1/2. The polynomial is a minimax fit of 2^r, good to 1e-7.
INLINE Powers binary_exponential(Powers t) {
    t = t < -EXPONENT_BIAS ? -EXPONENT_BIAS : t;  // which gives 0
    t = t > EXPONENT_BIAS + 1.0f ? EXPONENT_BIAS + 1.0f : t;  // which gives infinity
    Powers biased = t + (ROUNDING_SHIFT + EXPONENT_BIAS);
    Powers r = t - (biased - (ROUNDING_SHIFT + EXPONENT_BIAS));
    Powers r2 = r * r;
    Powers high = (0.240222421f + 0.0555073375f * r) + (0.00967151287f + 0.00132647239f * r) * r2;
    Powers polynomial = (1.0f + 0.693146978f * r) + high * r2;
    return polynomial * AS(float, POWER_WIDTH, AS(uint, POWER_WIDTH, biased) << MANTISSA_BITS);
}

INLINE Powers power(Powers x, float p) { return binary_exponential(p * binary_logarithm(x)); }

#if CPU_BUILTINS && __has_builtin(__builtin_elementwise_sqrt)  // PoCL's own root is a call
#define square_root __builtin_elementwise_sqrt
#else
#define square_root sqrt
#endif

// approximate_rsqrt is good to 11 bits or more.
#if ON_AVX512 && POWER_WIDTH == 16
#define approximate_rsqrt(x) __builtin_ia32_rsqrt14ps512_mask(x, x, AVX512_ALL_LANES)
#elif defined(__AVX__) && __has_builtin(__builtin_ia32_rsqrtps256) && POWER_WIDTH >= 8
#if POWER_WIDTH == 8
#define approximate_rsqrt __builtin_ia32_rsqrtps256
#else
#define approximate_rsqrt(x) (float16)(__builtin_ia32_rsqrtps256((x).lo), __builtin_ia32_rsqrtps256((x).hi))
#endif
#else
#define approximate_rsqrt rsqrt
#endif
#endif
