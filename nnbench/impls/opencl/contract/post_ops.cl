// The post-ops, which run on an output's finished results before they are stored. The host defines:
//
//   POST_OP_PARAMETERS  the buffers of the operands, and the tables `constants`, `walks` and `starts`
//   POST_OP_ARGUMENTS   their names
//   POST_OPS            the chain, as statements such as `y = binary_add(y, OPERAND(f32, 0));`
//
// So a program is built for the kinds and the types alone. Constants, masks and layouts are read at run time.

typedef VECTOR(float, RESULTS) Floats;
typedef struct { float alpha, beta; } Constants;
// How an operand is read along the results; see impls/_post_ops.py.
typedef struct {
    Divisor run;
    Index stride;
    Index first_start;  // in the table `starts`
    Index only_start;  // that start itself if there is just one run, which spares a load; or else -1
} Walk;

// Returns a result's offset in an operand, and leaves its place in the run in `*in_run`.
INLINE Index operand_offset(Index result, Index *in_run, Walk walk, const global Index *starts) {
    if (walk.only_start >= 0) {
        *in_run = result;
        return walk.only_start + result * walk.stride;
    }
    *in_run = div_mod(&result, walk.run);
    return starts[walk.first_start + result] + *in_run * walk.stride;
}

// read_<type> loads the operands of `count` results, from number `first` on. The other lanes get anything.
#define READER(type) \
    INLINE Floats read_##type(const global STORED(type) *p, Index first, Index count, Walk walk, \
                              const global Index *starts) { \
        Index in_run; \
        Index at = operand_offset(first, &in_run, walk, starts); \
        bool is_one_run = in_run + MIN_OF(count, RESULTS) <= walk.run.value; \
        if (RESULTS == 1 || (is_one_run && walk.stride == 0)) return (Floats)LOAD(type, 1, p + at); \
        if (is_one_run && walk.stride == 1 && count >= RESULTS) return LOAD(type, RESULTS, p + at); \
        LANES(STORED(type), RESULTS) stored = {(VECTOR(STORED(type), RESULTS))p[at]}; \
        UNROLL_IN_GROUPS for (int j = 1; j < RESULTS; j++) { \
            if (j < count) \
                stored.lane[j] = p[is_one_run ? at + j * walk.stride : operand_offset(first + j, &in_run, walk, starts)]; \
        } \
        return WIDEN(type, RESULTS, stored.all); \
    }
READER(f32)
READER(f16)
READER(bf16)
READER(s32)
READER(s8)
READER(u8)
#ifdef F8_NAN
READER(f8_e4m3)
READER(f8_e5m2)
#endif

// These pass NaN on, which OpenCL's clamp, fmax and fmin do not.
INLINE Floats at_least(Floats y, Floats floor) { return y < floor ? floor : y; }
INLINE Floats at_most(Floats y, Floats ceiling) { return y > ceiling ? ceiling : y; }
INLINE Floats logistic(Floats y) { return 1.0f / (1.0f + exp(-y)); }
INLINE Floats softplus(Floats y) { return at_least(y, 0.0f) + log1p(exp(-fabs(y))); }
#define TRUTH(condition) ((condition) ? (Floats)1.0f : (Floats)0.0f)
#define GELU_CUBE 0.044715f
#define SQRT_8_BY_PI 1.59576912f

#define ELTWISE(name, result) INLINE Floats eltwise_##name(Floats y, float alpha, float beta) { return result; }
ELTWISE(abs, fabs(y))
ELTWISE(clip, at_most(at_least(y, alpha), beta))
ELTWISE(elu, y > 0.0f ? y : alpha * (exp(y) - 1.0f))
ELTWISE(exp, exp(y))
ELTWISE(gelu_erf, 0.5f * y * (1.0f + erf(M_SQRT1_2_F * y)))
ELTWISE(gelu_tanh, y * logistic(SQRT_8_BY_PI * y * (1.0f + GELU_CUBE * y * y)))  // (1 + tanh(z)) / 2 is logistic(2 z)
ELTWISE(hardsigmoid, eltwise_clip(alpha * y + beta, 0.0f, 1.0f))
ELTWISE(hardswish, y * eltwise_hardsigmoid(y, alpha, beta))
ELTWISE(linear, alpha * y + beta)
ELTWISE(log, log(y))
ELTWISE(logistic, logistic(y))
ELTWISE(mish, y * tanh(softplus(y)))
ELTWISE(pow, alpha * pow(y, (Floats)beta))
ELTWISE(relu, y > 0.0f ? y : alpha * y)
ELTWISE(round, rint(y))
ELTWISE(soft_relu, softplus(alpha * y) / alpha)
ELTWISE(sqrt, sqrt(y))
ELTWISE(square, y * y)
ELTWISE(swish, y * logistic(alpha * y))
ELTWISE(tanh, tanh(y))

#define BINARY(name, result) INLINE Floats binary_##name(Floats y, Floats t) { return result; }
BINARY(add, y + t)
BINARY(sub, y - t)
BINARY(mul, y * t)
BINARY(div, y / t)
BINARY(min, t != t ? t : at_most(y, t))
BINARY(max, t != t ? t : at_least(y, t))
BINARY(eq, TRUTH(y == t))
BINARY(ne, TRUTH(y != t))
BINARY(lt, TRUTH(y < t))
BINARY(le, TRUTH(y <= t))
BINARY(gt, TRUTH(y > t))
BINARY(ge, TRUTH(y >= t))
INLINE Floats binary_select(Floats y, Floats t, Floats condition) { return condition != 0.0f ? y : t; }
INLINE Floats add_old_dst(Floats y, Floats old, float scale, float zero_point) { return y + scale * (old - zero_point); }

#define CONSTANTS(n) constants[n].alpha, constants[n].beta
#define OPERAND(type, n) read_##type(operand##n, first, count, walks[n], starts)

INLINE Floats post_ops(Floats y, Index first, Index count POST_OP_PARAMETERS) {
    POST_OPS
    return y;
}
