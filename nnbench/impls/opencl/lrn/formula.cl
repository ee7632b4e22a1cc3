// The arithmetic of LRN on vectors of WIDTH floats.
#include "../indexing.cl"
#define POWER_WIDTH WIDTH
#include "../power.cl"

typedef VECTOR(float, WIDTH) Floats;
typedef VECTOR(int, WIDTH) Ints;
typedef struct { float k, scale, exponent, gradient_scale; } Formula;

// `values` times omega^-beta, and 1 / omega.
typedef struct { Floats values, reciprocal; } Scaled;

INLINE Scaled scaled(Floats values, Floats squares, Formula formula) {
    Floats omega = formula.k + formula.scale * squares;
#if ON_NVIDIA  // whose reciprocal is good to two ulps, and a fifth of the instructions of a division
    return (Scaled){values * power(omega, formula.exponent), reciprocal(omega)};
#else
    if (formula.exponent != -0.75f || formula.k < FLT_MIN)
        return (Scaled){values * power(omega, formula.exponent), 1.0f / omega};
    // The root's error shows in `one`, and is taken out to the first order.
    Floats root = rough_inverse_root(omega), one = (omega < FLT_MAX ? omega : FLT_MAX) * root * root;
    return (Scaled){values * root * (1.75f - 0.75f * one) * root_of(root), root * root * (2.0f - one)};
#endif
}

// diff_src is `direct`, less x times the sum of `shared` over the mirrored window.
typedef struct { Floats direct, shared; } Gradient;

INLINE Gradient gradient_of(Floats x, Floats dy, Floats squares, Formula formula) {
    Scaled direct = scaled(dy, squares, formula);
    return (Gradient){direct.values, formula.gradient_scale * x * direct.values * direct.reciprocal};
}
