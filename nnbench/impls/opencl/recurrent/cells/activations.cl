// Activations and clips, on WIDTH cells at once.
//
// EXTRAS is what the code must allow for: 0 is the textbook cell, 1 adds peepholes, clips and couplings, and 2 adds
// other activations. Their branches would keep a GPU from working on several cells at a time.

// In the order of the names in Python.
enum { SIGMOID, TANH, RELU, SOFTSIGN, SOFTPLUS, LEAKYRELU, ELU, THRESHOLDEDRELU, AFFINE, SCALEDTANH, HARDSIGMOID };

typedef VECTOR(float, WIDTH) Floats;

// Unlike clamp, it keeps a NaN.
INLINE Floats within(Floats x, float least, float greatest) {
#if PTX >= 80 && WIDTH == 1
    asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+&f"(x) : "f"(least), "f"(greatest));
    return x;
#else
    return x < least ? (Floats)least : x > greatest ? (Floats)greatest : x;
#endif
}

INLINE Floats clipped(Floats x, float limit) { return EXTRAS ? within(x, -limit, limit) : x; }

// The sigmoid of `slope * x`.
INLINE Floats logistic(Floats x, float slope) {
#if PTX && WIDTH == 1
    x *= -slope * M_LOG2E_F;
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1.0f / (1.0f + exp(within(-slope * x, -80.0f, 80.0f)));
#endif
}

INLINE Floats quick_tanh(Floats x) { return 2.0f * logistic(x, 2.0f) - 1.0f; }

INLINE Floats rectified(Floats x) { return x < 0.0f ? (Floats)0.0f : x; }

// All gates call this one copy, which keeps the build short.
OUT_OF_LINE void activate_any(int kind, float a, float b, Floats *value) {
    Floats x = *value;
    Floats zero = 0.0f;
    switch (kind) {
    case SIGMOID: x = logistic(x, 1.0f); break;
    case TANH: x = quick_tanh(x); break;
    case RELU: x = rectified(x); break;
    case SOFTSIGN: x = x / (1.0f + fabs(x)); break;
    case SOFTPLUS: x = rectified(x) + log(1.0f + exp(-fabs(x))); break;
    case LEAKYRELU: x = x < 0.0f ? a * x : x; break;
    case ELU: x = x < 0.0f ? a * (exp(x) - 1.0f) : x; break;
    case THRESHOLDEDRELU: x = x <= a ? zero : x; break;
    case AFFINE: x = a * x + b; break;
    case SCALEDTANH: x = a * quick_tanh(b * x); break;
    case HARDSIGMOID: x = within(a * x + b, 0.0f, 1.0f); break;
    }
    *value = x;
}

INLINE Floats activate(Activation activation, int usual_kind, Floats x) {
    if (EXTRAS < 2 && usual_kind == RELU) return rectified(x);
    if (EXTRAS < 2) return usual_kind == SIGMOID ? logistic(x, 1.0f) : quick_tanh(x);
    activate_any(activation.kind, activation.alpha, activation.beta, &x);
    return x;
}

#define ACTIVATION(which) (direction ? p.second.which : p.first.which)
