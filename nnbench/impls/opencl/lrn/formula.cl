// The arithmetic of LRN on vectors of WIDTH floats.
//
//   omega    = k + scale * (sum of x^2 over the window)
//   dst      = x * omega^-beta
//   diff_src = dy * omega^-beta - x * (sum of 2 * scale * beta * x * dy * omega^(-beta - 1) over the mirrored window)
#include "../indexing.cl"
#define POWER_WIDTH WIDTH
#include "../power.cl"

typedef VECTOR(float, WIDTH) Floats;
typedef VECTOR(int, WIDTH) Ints;
typedef struct {
    float k;
    float scale;  // alpha over the window's size
    float exponent;  // -beta
    float gradient_scale;  // 2 * scale * beta
} Formula;

typedef struct {
    Floats values;  // times omega^-beta
    Floats reciprocal;  // of omega
} Normalised;

INLINE Floats omega_of(Floats squares, Formula formula) { return formula.k + formula.scale * squares; }

INLINE Normalised normalise(Floats values, Floats squares, Formula formula) {
    Floats omega = omega_of(squares, formula);
#if ON_NVIDIA  // whose reciprocal is good to two ulps, and takes a fifth of the instructions of a division
    return (Normalised){values * power(omega, formula.exponent), reciprocal(omega)};
#else
    if ((formula.exponent != -0.75f && formula.exponent != -0.5f) || formula.k < FLT_MIN)
        return (Normalised){values * power(omega, formula.exponent), 1.0f / omega};
    // For the usual betas, omega^-0.5 is r = rsqrt(omega), and omega^-0.75 is r * sqrt(r). If r were exact, `one` would
    // be 1. The factors 1 - beta * (one - 1) and 1 - (one - 1) cancel r's error to the first order.
    Floats r = approximate_rsqrt(omega);
    Floats one = (omega < FLT_MAX ? omega : FLT_MAX) * r * r;
    Floats factor = formula.exponent == -0.5f ? 1.5f - 0.5f * one : (1.75f - 0.75f * one) * square_root(r);
    return (Normalised){values * r * factor, r * r * (2.0f - one)};
#endif
}

// diff_src = direct - x * (sum of `cross` over the mirrored window)
typedef struct { Floats direct, cross; } Gradient;

INLINE Gradient gradient_of(Floats x, Floats dy, Floats squares, Formula formula) {
    Normalised direct = normalise(dy, squares, formula);
    Floats cross = formula.gradient_scale * x * direct.values;
#if ON_NVIDIA && !PTX  // where a native reciprocal is a native division
    return (Gradient){direct.values, native_divide(cross, omega_of(squares, formula))};
#else
    return (Gradient){direct.values, cross * direct.reciprocal};
#endif
}
