// CONVERTED turns n elements of type SRC into type DST, with a scale. In a BIT_COPY they stay as they are.
#include "../indexing.cl"

typedef STORED(DST) Dst;
typedef VECTOR(STORED(DST), WIDTH) DstVector;

#define SCALED(n, v, scale) NARROW(DST, n, WIDEN(SRC, n, v) * (scale))
#if BIT_COPY
#define CONVERTED(n, v, scale) (v)
#elif BOTH_S32  // a float would lose the low bits of a source that has no scale
#define CONVERTED(n, v, scale) ((scale) == 1.0f ? (v) : SCALED(n, v, scale))
#else
#define CONVERTED SCALED
#endif
