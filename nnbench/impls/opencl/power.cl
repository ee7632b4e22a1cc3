// x^p for x >= 0, on vectors of POWER_WIDTH floats. The built-in pow is several times slower than memory.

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
    UNROLL for (int j = 0; j < POWER_WIDTH; j++) asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(v.lane[j]));
    return v.all;
}
#elif ON_NVIDIA  // where the native functions are the same instructions; elsewhere their accuracy is unknown
INLINE Powers power(Powers x, float p) { return native_exp2(p * native_log2(x)); }
INLINE Powers reciprocal(Powers x) { return native_recip(x); }
#else
// The polynomials are minimax fits, each good to 1e-7.
INLINE Powers binary_logarithm(Powers x) {
    VECTOR(int, POWER_WIDTH) bits = AS(int, POWER_WIDTH, x), whole = (bits - as_int(M_SQRT1_2_F)) >> 23;
    Powers f = AS(float, POWER_WIDTH, bits - whole * (1 << 23)) - 1.0f, f2 = f * f;
    Powers low = (1.44269477f - 0.721357149f * f) + (0.480939441f - 0.3600872f * f) * f2;
    Powers high = (0.286707546f - 0.250069305f * f) + (0.236889786f - 0.14574296f * f) * f2;
    Powers logarithm = (low + high * (f2 * f2)) * f + CONVERT(float, POWER_WIDTH, whole);
    return x < FLT_MIN ? -INFINITY : x < INFINITY ? logarithm : x;
}

INLINE Powers binary_exponential(Powers t) {
    t = t < -127.0f ? -127.0f : t;
    t = t > 128.0f ? 128.0f : t;
    Powers biased = t + (0x1.8p23f + 127.0f);  // rounds, and leaves the result's exponent in the lowest bits
    Powers r = t - (biased - (0x1.8p23f + 127.0f)), r2 = r * r;
    Powers tail = (0.240222421f + 0.0555073375f * r) + (0.00967151287f + 0.00132647239f * r) * r2;
    return ((1.0f + 0.693146978f * r) + tail * r2) * AS(float, POWER_WIDTH, AS(uint, POWER_WIDTH, biased) << 23);
}

INLINE Powers power(Powers x, float p) { return binary_exponential(p * binary_logarithm(x)); }

// The rough root is good to 11 bits or more.
#if defined(__AVX__) && __has_builtin(__builtin_ia32_sqrtps256) && POWER_WIDTH >= 8  // where PoCL's roots are calls
#if POWER_WIDTH == 8
#define IN_EIGHTS(function, x) function(x)
#else
#define IN_EIGHTS(function, x) (float16)(function((x).lo), function((x).hi))
#endif
#define root_of(x) IN_EIGHTS(__builtin_ia32_sqrtps256, x)
#define rough_inverse_root(x) IN_EIGHTS(__builtin_ia32_rsqrtps256, x)
#else
#define root_of sqrt
#define rough_inverse_root rsqrt
#endif
#endif
