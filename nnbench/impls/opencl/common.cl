// Vector types, conversions, loads and stores, which every kernel sees. The host defines three facts before them:
//
//   PTX        the compute capability whose inline assembly may be used (80 or 90), or else 0
//   ON_NVIDIA  NVIDIA's driver compiles this, so the accuracy of its built-in functions is known, whatever PTX is
//   ON_CPU     the device is a CPU
//
// Below, a `type` is one of f32, f16, bf16, s32, s8 and u8, and `n` is a vector's width: 1, 2, 4, 8 or 16. Either may
// come from a define. f16 and bf16 are only stored, as ushort. Arithmetic is in float. f8.cl and f64.cl add types.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif
// Clang's builtins work where it compiles straight for a CPU, as in PoCL. A driver that goes through SPIR may abort.
#if ON_CPU && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define CPU_BUILTINS 1
#else
#define CPU_BUILTINS 0
#endif
#if CPU_BUILTINS && defined(__AVX512F__)
#define ON_AVX512 1
#define AVX512_ALL_LANES 0xffff
#define AVX512_USUAL_ROUNDING 4
#endif
// A function that is compiled once. With AVX-512, LLVM would split its vectors of 16 floats in two, unless one happens
// to be an argument.
#if CPU_BUILTINS
#define OUT_OF_LINE static __attribute__((noinline, min_vector_width(512)))
#else
#define OUT_OF_LINE static __attribute__((noinline))
#endif

// OpenCL has no vectors of one element. With these, a width can be a knob.
#define float1 float
#define int1 int
#define uint1 uint
#define long1 long
#define short1 short
#define ushort1 ushort
#define char1 char
#define uchar1 uchar
#define vload1(i, p) ((p)[i])
#define vstore1(v, i, p) ((p)[i] = (v))
#define VECTOR(scalar, n) PASTE(scalar, n)
#define VLOAD_(n) vload##n  // not by PASTE, since PoCL has a macro named vload
#define VSTORE_(n) vstore##n
#define AS(scalar, n, v) PASTE(as_, VECTOR(scalar, n))(v)
#define SATURATE(scalar, n, v) PASTE(PASTE(convert_, VECTOR(scalar, n)), _sat)(v)
// VLOAD and VSTORE move n elements at any element's address. CONVERT casts each lane as C would.
#if CPU_BUILTINS  // PoCL's library would move and convert the lanes one by one
#define SCALAR_OR_VECTOR(n, name) PASTE(name, PASTE(lanes_, n))
#define lanes_1 _scalar
#define lanes_2 _vector
#define lanes_4 _vector
#define lanes_8 _vector
#define lanes_16 _vector
#define VLOAD(n, p) SCALAR_OR_VECTOR(n, fetch)(n, p)
#define fetch_scalar(n, p) (*(p))
#define fetch_vector(n, p) \
    ({ \
        __typeof__(VLOAD_(n)(0, p)) v_; \
        __builtin_memcpy(&v_, p, sizeof(v_)); \
        v_; \
    })
#define VSTORE(n, v, p) SCALAR_OR_VECTOR(n, put)(n, v, p)
#define put_scalar(n, v, p) (*(p) = (v))
#define put_vector(n, v, p) \
    ({ \
        __typeof__(VLOAD_(n)(0, p)) w_ = (v); \
        __builtin_memcpy(p, &w_, sizeof(w_)); \
    })
#define CONVERT(scalar, n, v) SCALAR_OR_VECTOR(n, cast)(v, VECTOR(scalar, n))
#define cast_scalar(v, type) ((type)(v))
#define cast_vector __builtin_convertvector
#else
#define VLOAD(n, p) VLOAD_(n)(0, p)
#define VSTORE(n, v, p) VSTORE_(n)(v, 0, p)
#define CONVERT(scalar, n, v) PASTE(convert_, VECTOR(scalar, n))(v)
#endif

// STORED(type) is the scalar that memory holds, and SIZE(type) its bytes.
#define STORED(type) PASTE(stored_, type)
#define stored_f32 float
#define stored_f16 ushort
#define stored_bf16 ushort
#define stored_s64 long
#define stored_s32 int
#define stored_s8 char
#define stored_u8 uchar
#define SIZE(type) PASTE(size_, type)
#define size_f32 4
#define size_f16 2
#define size_bf16 2
#define size_s64 8
#define size_s32 4
#define size_s8 1
#define size_u8 1

// widen_half<n>, narrow_half<n> and narrow_bfloat<n> convert between floats and the bits of 16-bit floats.
#if PTX >= 80
INLINE float widen_half1(ushort v) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(v));
    return wide;
}
// One instruction rounds two numbers.
#define NARROW_PAIRS(name, ptx_type) \
    INLINE ushort2 name##2(float2 v) { \
        uint pair; \
        asm("cvt.rn." ptx_type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(v.y), "f"(v.x)); \
        return as_ushort2(pair); \
    } \
    INLINE ushort name##1(float v) { return name##2((float2)(v, 0.0f)).x; }
NARROW_PAIRS(narrow_half, "f16")
NARROW_PAIRS(narrow_bfloat, "bf16")
// A wide vector is converted as its two halves.
#define BY_HALVES(name, to, from, n, half_n) \
    INLINE to##n name##n(from##n v) { return (to##n)(name##half_n(v.lo), name##half_n(v.hi)); }
#define SHORT_FLOATS(n, half_n) \
    BY_HALVES(widen_half, float, ushort, n, half_n) \
    BY_HALVES(narrow_half, ushort, float, n, half_n) \
    BY_HALVES(narrow_bfloat, ushort, float, n, half_n)
BY_HALVES(widen_half, float, ushort, 2, 1)
SHORT_FLOATS(4, 2)
SHORT_FLOATS(8, 4)
SHORT_FLOATS(16, 8)
#else
// PoCL's own conversions are four times slower, and go wrong on private memory in a group.
#if CPU_BUILTINS && __has_builtin(__builtin_ia32_vcvtps2ph256) && defined(__F16C__)
typedef __fp16 EightHalves __attribute__((ext_vector_type(8)));
INLINE float8 widen_half8(ushort8 v) { return __builtin_convertvector(__builtin_astype(v, EightHalves), float8); }
INLINE ushort8 narrow_half8(float8 v) { return as_ushort8(__builtin_ia32_vcvtps2ph256(v, 0)); }
#if ON_AVX512
INLINE float16 widen_half16(ushort16 v) {
    return __builtin_ia32_vcvtph2ps512_mask(as_short16(v), (float16)0, AVX512_ALL_LANES, AVX512_USUAL_ROUNDING);
}
INLINE ushort16 narrow_half16(float16 v) {
    return as_ushort16(__builtin_ia32_vcvtps2ph512_mask(v, 0, (short16)0, AVX512_ALL_LANES));
}
#else
INLINE float16 widen_half16(ushort16 v) { return (float16)(widen_half8(v.lo), widen_half8(v.hi)); }
INLINE ushort16 narrow_half16(float16 v) { return (ushort16)(narrow_half8(v.lo), narrow_half8(v.hi)); }
#endif
#define F16C_WIDTHS(name, to, from) \
    INLINE to##4 name##4(from##4 v) { return name##8((from##8)(v, v)).lo; } \
    INLINE to##2 name##2(from##2 v) { return name##4((from##4)(v, v)).lo; } \
    INLINE to name##1(from v) { return name##8((from##8)v).s0; }
F16C_WIDTHS(widen_half, float, ushort)
F16C_WIDTHS(narrow_half, ushort, float)
#else
#define F16_CONVERSIONS(n, suffix) \
    INLINE float##n widen_half##n(ushort##n v) { return vload_half##suffix(0, (const private half *)&v); } \
    INLINE ushort##n narrow_half##n(float##n v) { \
        ushort##n bits; \
        vstore_half##suffix##_rte(v, 0, (private half *)&bits); \
        return bits; \
    }
F16_CONVERSIONS(1, )
F16_CONVERSIONS(2, 2)
F16_CONVERSIONS(4, 4)
F16_CONVERSIONS(8, 8)
F16_CONVERSIONS(16, 16)
#endif
// Adding just under half a unit of bf16, and its last bit, rounds to nearest even. NaN must not carry into infinity.
#define BF16_CONVERSION(n) \
    INLINE ushort##n narrow_bfloat##n(float##n v) { \
        uint##n bits = AS(uint, n, v); \
        return CONVERT(ushort, n, (v != v ? ~0u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16); \
    }
BF16_CONVERSION(1)
BF16_CONVERSION(2)
BF16_CONVERSION(4)
BF16_CONVERSION(8)
BF16_CONVERSION(16)
#endif

// round_within<n> gives the nearest whole number from least to greatest. Ties go to even, and NaN gives 0.
#if ON_NVIDIA
#define ROUND_WITHIN(n) \
    INLINE int##n round_within##n(float##n v, int least, int greatest) { \
        return clamp(PASTE(PASTE(convert_, int##n), _sat_rte)(v), least, greatest); \
    }
#else
// Adding and subtracting 2^23 rounds in a few vector instructions, whereas convert_int_sat_rte may be a scalar loop.
#define LARGEST_FLOAT_IN_INT 0x1.fffffep30f
#define FLOATS_ARE_WHOLE_FROM 0x1p23f
#define FLOAT_SIGN_BIT 0x80000000u
#define ROUND_WITHIN(n) \
    INLINE int##n round_within##n(float##n v, int least, int greatest) { \
        float##n low = (float)least; \
        float##n high = min((float)greatest, LARGEST_FLOAT_IN_INT); \
        float##n clamped = v > high ? high : v >= low ? v : v < low ? low : 0.0f; \
        float##n shift = AS(float, n, AS(uint, n, clamped) & FLOAT_SIGN_BIT | as_uint(FLOATS_ARE_WHOLE_FROM)); \
        float##n rounded = \
            greatest <= UCHAR_MAX || fabs(clamped) < FLOATS_ARE_WHOLE_FROM ? clamped + shift - shift : clamped; \
        int##n whole = CONVERT(int, n, rounded); \
        return v > high ? greatest : whole; \
    }
#endif
ROUND_WITHIN(1)
ROUND_WITHIN(2)
ROUND_WITHIN(4)
ROUND_WITHIN(8)
ROUND_WITHIN(16)

#define ROUNDING_SHIFT 0x1.8p23f  // adding it rounds a small float to a whole number, which lands in the lowest bits

// ROUND_SMALL is round_within for limits of at most 2^22 in magnitude.
#if ON_CPU  // where this takes half the instructions
#define ROUND_SMALL(n, v, least, greatest) PASTE(round_small, n)(v, least, greatest)
#define ROUNDING_BY_SHIFT(n) \
    INLINE int##n round_small##n(float##n v, float least, float greatest) { \
        v = v == v ? v : 0.0f; \
        v = v > least ? v : (float##n)least; \
        v = v < greatest ? v : (float##n)greatest; \
        return AS(int, n, v + ROUNDING_SHIFT) - as_int(ROUNDING_SHIFT); \
    }
ROUNDING_BY_SHIFT(1)
ROUNDING_BY_SHIFT(2)
ROUNDING_BY_SHIFT(4)
ROUNDING_BY_SHIFT(8)
ROUNDING_BY_SHIFT(16)
#else
#define ROUND_SMALL(n, v, least, greatest) PASTE(round_within, n)(v, least, greatest)
#endif

// WIDEN makes floats of stored values. NARROW rounds floats to nearest even; integers saturate.
#define WIDEN(type, n, v) PASTE(widen_, type)(n, v)
#define widen_f32(n, v) (v)
#define widen_f16(n, v) PASTE(widen_half, n)(v)
#define widen_bf16(n, v) AS(float, n, CONVERT(uint, n, v) << 16)
#define widen_s32(n, v) CONVERT(float, n, v)
#define widen_s8 widen_s32
#define widen_u8 widen_s32
#define NARROW(type, n, v) PASTE(narrow_, type)(n, v)
#define narrow_f32(n, v) (v)
#define narrow_f16(n, v) PASTE(narrow_half, n)(v)
#define narrow_bf16(n, v) PASTE(narrow_bfloat, n)(v)
#define narrow_s32(n, v) PASTE(round_within, n)(v, INT_MIN, INT_MAX)
#define narrow_s8(n, v) CONVERT(char, n, ROUND_SMALL(n, v, -128, 127))
#define narrow_u8(n, v) CONVERT(uchar, n, ROUND_SMALL(n, v, 0, 255))

// These load and store n floats at any element's address, in any address space.
#define LOAD(type, n, p) WIDEN(type, n, VLOAD(n, p))
#define STORE(type, n, v, p) VSTORE(n, NARROW(type, n, v), p)
// These need a global address that is a multiple of n elements, and a GPU then makes a single access.
#define ALIGNED(type, n, p) (*(global VECTOR(STORED(type), n) *)(p))
#define LOAD_ALIGNED(type, n, p) WIDEN(type, n, ALIGNED(type, n, p))
#define STORE_ALIGNED(type, n, v, p) (ALIGNED(type, n, p) = NARROW(type, n, v))

// Waits until the previous kernel has ended. In a CUDA graph on Hopper, a kernel that calls this starts early (a
// programmatic dependent launch), and before the call it may only read tables that no kernel writes.
// It returns 0. Add that to an index, or the compiler may move the loads of a `restrict` tensor ahead of the wait.
// That does not bind ptxas, so a test on the GPU checks the order.
INLINE int await_earlier_launch(void) {
    int zero = 0;
#if PTX >= 90
    asm volatile("griddepcontrol.wait;" : "+r"(zero) : : "memory");
#endif
    return zero;
}

// The next launch starts once every group has called this or has ended. This does nothing if there are more groups
// than compute units, since the next launch's groups would then be spread unevenly over the room that is left.
INLINE void let_next_launch_start(void) {
#if PTX >= 90
    uint units;
    asm("mov.u32 %0, %%nsmid;" : "=r"(units));
    if ((uint)get_num_groups(0) <= units) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if PTX
// Returns the value of the work-item whose number in the warp differs by these bits. All 32 items must call it.
INLINE uint shuffle_xor(uint v, int bits) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(v) : "r"(bits));
    return v;
}
#endif
