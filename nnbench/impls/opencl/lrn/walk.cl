// LRN across channels. An item walks along the channels one vector at a step, with the window in registers,
// so each element is loaded about once, and the backward pass needs no workspace.
//
// Without ALONG a vector holds neighbouring pixels, and a step is one channel. With ALONG it holds neighbouring
// channels, PARTS vectors make a block, and the window is shifted out of the vectors on either side.
// RAGGED: vectors run on from one pixel's channels into the next one's, so each lane has its own borders.
// BELOW and ABOVE are the window's reach. Knobs: GROUP, WIDTH, BATCH (loads in flight), TOGETHER (walks of an item).
#include "formula.cl"

// The window's reach in steps.
#define BEHIND (ALONG ? 1 : BELOW)
#define AHEAD (ALONG ? 1 : ABOVE)
#define RING (BEHIND + AHEAD + 1)
// A result is ready LAG steps after its own, and a walk starts LEAD steps before its first result.
#define LAG (BACKWARD ? BEHIND + AHEAD : AHEAD)
#define LEAD (BACKWARD ? BEHIND + AHEAD : BEHIND)
// Neighbouring items take neighbouring vectors of channels, one each. The compiler drops the lanes that are not used.
#define SINGLE (ALONG && !SERIAL)
#define LOADS (SINGLE ? LEAD + 1 + LAG : BATCH)

typedef struct {
    Index size, walks, channels, line, steps, step, column_step, length;
    Divisor columns, chunks, padded_channels;
} Shape;
typedef struct { Floats at[RING]; } Ring;

INLINE void push(Ring *ring, Floats newest) {
    UNROLL for (int j = 0; j < RING - 1; j++) ring->at[j] = ring->at[j + 1];
    ring->at[RING - 1] = newest;
}

#if ALONG
// The lanes of `a` from number `by` on, and then those of `b`.
INLINE Floats shifted(Floats a, Floats b, int by) {
#if WIDTH == 4
    float8 v = (float8)(a, b);
    return by == 0 ? a : by == 1 ? v.s1234 : by == 2 ? v.s2345 : by == 3 ? v.s3456 : b;
#else
    float16 v = (float16)(a, b);
    return by == 0 ? a : by == 1 ? v.s12345678 : by == 2 ? v.s23456789 : by == 3 ? v.s3456789a
        : by == 4 ? v.s456789ab : by == 5 ? v.s56789abc : by == 6 ? v.s6789abcd : v.s789abcde;
#endif
}

INLINE Floats window_sum(Ring ring, int below, int above, Ints channel, Shape shape) {
    Floats sum = ring.at[1];
    UNROLL for (int by = 1; by <= below; by++) {
        Floats tap = shifted(ring.at[0], ring.at[1], WIDTH - by);
        sum += RAGGED ? (channel >= by ? tap : 0.0f) : tap;
    }
    UNROLL for (int by = 1; by <= above; by++) {
        Floats tap = shifted(ring.at[1], ring.at[2], by);
        sum += RAGGED ? (channel < (int)shape.channels - by ? tap : 0.0f) : tap;
    }
    return sum;
}
#else
INLINE Floats window_sum(Ring ring, int below, int above, Ints channel, Shape shape) {
    Floats sum = ring.at[0];
    UNROLL for (int j = 1; j < RING; j++) sum += ring.at[j];
    return sum;
}
#endif

INLINE Ints channels_at(Index step, Shape shape) {
    if (!RAGGED) return (int)step * WIDTH + LANE_NUMBERS(WIDTH);
    Index at = MOST(step, 0) * WIDTH;
    Ints channel = (int)take_digit(&at, shape.padded_channels) + LANE_NUMBERS(WIDTH);
    return channel >= (int)shape.channels ? channel - (int)shape.channels : channel;
}

INLINE Index offset_of(Index step, Shape shape) {
    return (step >> (31 - clz(PARTS))) * shape.step + (step & (PARTS - 1)) * WIDTH;
}

INLINE SrcVector load_step(const global Src *line, Index step, Index end, Shape shape) {
    if (!is_within(step, end)) return 0;
    return RAGGED ? vector_near_edge(line, step * WIDTH, shape.size) : VECTOR_AT(line + offset_of(step, shape));
}

INLINE void store_step(global Src *line, Index step, Floats value, Shape shape) {
    if (ALONG && !RAGGED) value = channels_at(step, shape) < (int)shape.channels ? value : 0.0f;
    SrcVector stored = NARROW(SRC, WIDTH, value);
    PUT_LANES(SRC, WIDTH, stored, line + offset_of(step, shape), RAGGED ? shape.size - step * WIDTH : WIDTH);
}

INLINE void walk_one(Index number, const global Src *src, const global Src *diff_dst, global Src *dst, Formula formula,
                     Shape shape) {
    const int abreast = SINGLE ? PARTS : 1;
    int part = number & (abreast - 1);
    number >>= 31 - clz(abreast);
    Index column = take_digit(&number, shape.columns) * shape.column_step;
    if (SERIAL && !ALONG) column = LEAST(column, shape.step - WIDTH);  // the last vector overlaps its neighbour
    Index first = take_digit(&number, shape.chunks) * (SINGLE ? abreast : shape.length) + part;
    Index length = SINGLE ? 1 : LEAST(shape.length, shape.steps - first), origin = number * shape.line + column;
    Index end = SINGLE ? shape.steps : LEAST(first + length + LAG, shape.steps);
    src += origin, diff_dst += origin, dst += origin;

    Ring x = {{0}}, squares = {{0}}, direct = {{0}}, shared = {{0}};
    for (Index done = SINGLE ? -LEAD : -LEAST(first, LEAD); done < length + LAG; done += LOADS) {
        SrcVector xs[LOADS], dys[LOADS];
        UNROLL for (int j = 0; j < LOADS; j++) {
            xs[j] = load_step(src, first + done + j, end, shape);
            if (BACKWARD) dys[j] = load_step(diff_dst, first + done + j - AHEAD, end, shape);
        }
        UNROLL for (int j = 0; j < LOADS; j++) {
            Index centre = first + done + j - AHEAD, ready = done + j - LAG;
            Floats newest = WIDEN(SRC, WIDTH, xs[j]);
            push(&x, newest);
            push(&squares, newest * newest);
            Floats omega = omega_of(window_sum(squares, BELOW, ABOVE, channels_at(centre, shape), shape), formula);
#if BACKWARD
            Gradient gradient = {0.0f, 0.0f};
            if (!SERIAL || is_within(centre, shape.steps))
                gradient = gradient_of(x.at[BEHIND], WIDEN(SRC, WIDTH, dys[j]), omega, formula);
            if (ALONG && !RAGGED) gradient.shared = channels_at(centre, shape) < (int)shape.channels ? gradient.shared : 0.0f;
            push(&direct, gradient.direct);
            push(&shared, is_within(centre, shape.steps) ? gradient.shared : 0.0f);
            Floats sum = window_sum(shared, ABOVE, BELOW, channels_at(first + ready, shape), shape);
            if (is_within(ready, length)) store_step(dst, first + ready, direct.at[AHEAD] - x.at[0] * sum, shape);
#else
            if (is_within(ready, length)) store_step(dst, centre, x.at[BEHIND] * factor_of(omega, formula), shape);
#endif
        }
    }
}

KERNEL walk(const global Src *restrict src, const global Src *restrict diff_dst, global Src *restrict dst,
            Formula formula, Shape shape) {
    for (int n = 0; n < TOGETHER && ITEM * TOGETHER + n < shape.walks; n++)
        walk_one(ITEM * TOGETHER + n, src, diff_dst, dst, formula, shape);
}
