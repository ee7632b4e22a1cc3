// LRN with a window of any size. An item takes ROWS rows of the window's outermost axis, which share the sums
// over the two other axes. The backward pass has two stages: GRADIENT leaves its two terms in f32, and MIRROR
// sums one of them over the mirrored window.
//
// `taps` is what the window runs over, of type SRC; the tensors are of type TYPE. Knobs: GROUP, WIDTH, ROWS.
#include "formula.cl"

#define FORWARD 0
#define GRADIENT 1
#define MIRROR 2

typedef struct { Divisor stride, extent; Index below, above; } Axis;
typedef struct { Index size, items; Divisor columns, chunks; Axis rows, outer, inner; } Shape;
typedef VECTOR(uint, WIDTH) Places;

// The reach is defined as rows_below, rows_above and so on: as a constant where the window is SHORT and that
// loop is unrolled, and else as the field of `shape`.
#define BELOW(axis) axis##_below
#define ABOVE(axis) axis##_above
#if SHORT
#define TAPS UNROLL
#else
#define TAPS
#endif
#if SERIAL  // where only the innermost loop is worth a class of its own
#define OUTER_TAPS _Pragma("unroll 1")
#define EACH_ROW(r, from, to) _Pragma("unroll 1") for (Index r = MOST(from, 0), end = LEAST(to, ROWS); r < end; r++)
#else
#define OUTER_TAPS TAPS
#define EACH_ROW(r, from, to) UNROLL for (int r = 0; r < ROWS; r++) if (r >= (from) && r < (to))
#endif

// Each lane's index on the axis. In a group, no vector spans two.
INLINE Places places_on(Axis axis, Index first) {
    if (axis.extent.by == 1) return 0;
    Index number = first, rest = take_digit(&number, axis.stride), place = take_digit(&number, axis.extent);
    if (!SERIAL) return (Places)(uint)place;
    LANES(uint, WIDTH) places;
    UNROLL for (int j = 0; j < WIDTH; j++) {
        places.lane[j] = place;
        if (++rest == axis.stride.by) rest = 0, place = place + 1 == axis.extent.by ? 0 : place + 1;
    }
    return places.all;
}

INLINE Floats cross_sum(const global Src *taps, Index at, bool inside, Places outer, Places inner, Shape shape) {
    Floats sum = 0.0f;
    OUTER_TAPS for (Index o = -BELOW(outer); o <= ABOVE(outer); o++) {
        Places length = outer + (uint)o < (uint)shape.outer.extent.by ? (Places)shape.inner.extent.by : (Places)0;
        TAPS for (Index i = -BELOW(inner); i <= ABOVE(inner); i++) {
            Index from = at + o * shape.outer.stride.by + i * shape.inner.stride.by;
#if SERIAL
            SrcVector stored = inside ? VECTOR_AT(taps + from) : gather_at_edge(taps, from, 1, shape.size);
#else  // a branch would make one load wait for another
            SrcVector stored = VECTOR_AT(taps + LEAST((Offset)from, shape.size - WIDTH));
#endif
            Floats tap = inner + (uint)i < length ? WIDEN(SRC, WIDTH, stored) : 0.0f;
            sum += STAGE == MIRROR ? tap : tap * tap;
        }
    }
    return sum;
}

// The first `count` lanes, as floats.
#define GET_LANES(type, p, count, into) \
    do { \
        LANES(STORED(type), WIDTH) got = {0}; \
        if ((count) >= WIDTH) got.all = SERIAL ? VLOAD(WIDTH, p) : ALIGNED(type, WIDTH, p); \
        else _Pragma("unroll 1") for (int lane = 0; lane < (count); lane++) got.lane[lane] = (p)[lane]; \
        into = WIDEN(type, WIDTH, got.all); \
    } while (0)

// `other` is diff_dst in GRADIENT, and src in MIRROR.
#define BUFFERS(only) \
    const global Src *only taps, const global STORED(TYPE) *only other, global STORED(TYPE) *only dst, \
        global float *only direct, global float *only shared

BODY box_of_item(Index number, BUFFERS(), Formula formula, Shape shape) {
    Index pitch = shape.rows.stride.by, rows = shape.rows.extent.by;
    if (number >= shape.items) return;
    Index column = take_digit(&number, shape.columns) * WIDTH, first = take_digit(&number, shape.chunks) * ROWS;
    if (SERIAL) column = LEAST(column, MOST(pitch - WIDTH, 0));  // the last vector overlaps its neighbour
    Index origin = number * rows * pitch + column, count = SERIAL ? pitch : WIDTH;
    Places outer = places_on(shape.outer, origin), inner = places_on(shape.inner, origin);

    Floats sums[ROWS];
    EACH_ROW(r, 0, SERIAL ? rows + BELOW(rows) : ROWS) sums[r] = 0.0f;
    Index behind = BELOW(outer) * shape.outer.stride.by + BELOW(inner) * shape.inner.stride.by;
    Index ahead = ABOVE(outer) * shape.outer.stride.by + ABOVE(inner) * shape.inner.stride.by + WIDTH;
    OUTER_TAPS for (Index row = -BELOW(rows); row < (SERIAL ? LEAST(ROWS, rows - first) : ROWS) + ABOVE(rows); row++) {
        Index at = origin + (first + row) * pitch;
        bool counts = is_within(first + row, rows);
        if (!counts && (SERIAL || !SHORT)) continue;
        Floats sum = cross_sum(taps, at, at >= behind && at + ahead <= shape.size, outer, inner, shape);
        EACH_ROW(r, row - ABOVE(rows), row + BELOW(rows) + 1) sums[r] += counts ? sum : 0.0f;
    }

    EACH_ROW(r, 0, rows - first) {
        Index at = origin + (first + r) * pitch;
        Floats x, second;
#if STAGE == GRADIENT
        GET_LANES(TYPE, taps + at, count, x);
        GET_LANES(TYPE, other + at, count, second);
        Gradient gradient = gradient_of(x, second, sums[r], formula);
        PUT_LANES(f32, WIDTH, gradient.direct, direct + at, count);
        PUT_LANES(f32, WIDTH, gradient.shared, shared + at, count);
#else
#if STAGE == FORWARD
        GET_LANES(TYPE, taps + at, count, x);
        Floats result = scaled(x, sums[r], formula).values;
#else
        GET_LANES(TYPE, other + at, count, x);
        GET_LANES(f32, direct + at, count, second);
        Floats result = second - x * sums[r];
#endif
        VECTOR(STORED(TYPE), WIDTH) stored = NARROW(TYPE, WIDTH, result);
        PUT_LANES(TYPE, WIDTH, stored, dst + at, count);
#endif
    }
}

KERNEL box(BUFFERS(restrict), Formula formula, Shape shape) {
    box_of_item(ITEM, taps, other, dst, direct, shared, formula, shape);
}
