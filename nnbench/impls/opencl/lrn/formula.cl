// The arithmetic of LRN on vectors of WIDTH floats.
#include "../indexing.cl"
#define POWER_WIDTH WIDTH
#include "../power.cl"

typedef VECTOR(float, WIDTH) Floats;
typedef VECTOR(int, WIDTH) Ints;
typedef struct { float k, scale, exponent, gradient_scale; } Formula;

INLINE Floats omega_of(Floats squares, Formula formula) { return formula.k + formula.scale * squares; }

INLINE Floats factor_of(Floats omega, Formula formula) {
#if !PTX
    if (formula.exponent == -0.75f && formula.k >= FLT_MIN) return power_minus_three_quarters(omega);
#endif
    return power(omega, formula.exponent);
}

// diff_src is `direct`, less x times the sum of `shared` over the mirrored window.
typedef struct { Floats direct, shared; } Gradient;

INLINE Gradient gradient_of(Floats x, Floats dy, Floats omega, Formula formula) {
    Floats direct = dy * factor_of(omega, formula), scaled = formula.gradient_scale * x * direct;
#if PTX  // good to two ulps, and a fifth of the instructions of a division
    Gradient gradient = {direct, scaled * reciprocal(omega)};
#else
    Gradient gradient = {direct, scaled / omega};
#endif
    return gradient;
}
