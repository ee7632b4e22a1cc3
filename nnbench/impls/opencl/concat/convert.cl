// CONVERTED turns n elements of type SRC into type DST, with a scale. In a BIT_COPY they stay as they are.
#include "../indexing.cl"

typedef STORED(DST) Dst;
typedef VECTOR(STORED(DST), WIDTH) DstVector;

#if SIZE(SRC) < 8 && SIZE(DST) < 8
#define SCALED(n, v, scale) NARROW(DST, n, WIDEN(SRC, n, v) * (scale))
#else  // the product is a double, and only a type that a float holds passes through one
#if SRC_IS_S32
#define TO_DOUBLE(n, v) CONVERT(double, n, v)
#else
#define TO_DOUBLE(n, v) CONVERT(double, n, WIDEN(SRC, n, v))
#endif
#if SIZE(DST) == 8
#define FROM_DOUBLE(n, v) (v)
#elif DST_IS_S32
#define FROM_DOUBLE(n, v) CONVERT(int, n, clamp(rint((v) == (v) ? (v) : 0.0), (double)INT_MIN, (double)INT_MAX))
#else
#define FROM_DOUBLE(n, v) NARROW(DST, n, CONVERT(float, n, v))
#endif
#define SCALED(n, v, scale) FROM_DOUBLE(n, TO_DOUBLE(n, v) * CONVERT(double, n, (VECTOR(float, n))(scale)))
#endif

#if BIT_COPY
#define CONVERTED(n, v, scale) (v)
#elif SRC_IS_S32 && DST_IS_S32  // a float would lose the low bits of a source that has no scale
#define CONVERTED(n, v, scale) ((scale) == 1.0f ? (v) : SCALED(n, v, scale))
#else
#define CONVERTED SCALED
#endif
