// LRN with a window of any size on up to three axes, which are called rows, outer and inner.
//
// An item computes one vector in each of ROWS neighbouring rows. It sums the window's two other axes once for each
// row that it reads, and adds that sum to every result whose window covers the row. So the loads for a result do not
// grow with the window's height. If the serial form KEEPS_ROWS, the window is compiled in on all axes. It then stores
// each row's sum once, and a result adds those of its window.
//
// The backward pass takes two launches. PHASE tells them apart: GRADIENT writes the two terms of formula.cl's
// Gradient in f32, and MIRROR sums one of them over the mirrored window.
//
// `taps` is the buffer that the window runs over, of type SRC. The problem's tensors are of type TYPE.
#include "formula.cl"

#define FORWARD 0
#define GRADIENT 1
#define MIRROR 2

typedef struct {
    Divisor stride;
    Divisor extent;
    Index below, above;  // the window's reach
} Axis;
typedef struct {
    Index size;  // elements in the tensor
    Index items;
    Divisor vectors_in_row;
    Divisor chunks;  // of ROWS rows
    Axis rows, outer, inner;
} Shape;
typedef VECTOR(uint, WIDTH) Coordinates;

// The host defines rows_below, rows_above and so on. Each is a constant where the window is SMALL and that loop is
// unrolled, and else it is the field of `shape`.
#define BELOW(axis) axis##_below
#define ABOVE(axis) axis##_above
#if SMALL
#define UNROLL_INNER UNROLL
#else
#define UNROLL_INNER
#endif
#if SERIAL  // where only the innermost loop gains from unrolling
#define UNROLL_OUTER NO_UNROLL
#define FOR_ROWS(r, from, to) NO_UNROLL for (Index r = MAX_OF(from, 0), end = MIN_OF(to, ROWS); r < end; r++)
#else  // where constant indices keep the sums in registers
#define UNROLL_OUTER UNROLL_INNER
#define FOR_ROWS(r, from, to) UNROLL for (int r = 0; r < ROWS; r++) if (r >= (from) && r < (to))
#endif

// Returns each lane's coordinate on the axis. In the group form, all lanes of a vector have the same.
INLINE Coordinates coordinates_on(Axis axis, Index offset) {
    if (axis.extent.value == 1) return 0;
    Index within_stride = div_mod(&offset, axis.stride);
    Index coordinate = div_mod(&offset, axis.extent);
    if (!SERIAL) return (Coordinates)(uint)coordinate;
    LANES(uint, WIDTH) coordinates;
    UNROLL for (int j = 0; j < WIDTH; j++) {
        coordinates.lane[j] = coordinate;
        within_stride++;
        if (within_stride == axis.stride.value) {
            within_stride = 0;
            coordinate = coordinate + 1 == axis.extent.value ? 0 : coordinate + 1;
        }
    }
    return coordinates.all;
}

// Sums the window's taps in one row, around the offset `at`. `inside` tells that all of them lie in the buffer.
INLINE Floats row_sum(const global Src *taps, Index at, bool inside, Coordinates outer, Coordinates inner,
                      Shape shape) {
    Floats sum = 0.0f;
    UNROLL_OUTER for (Index o = -BELOW(outer); o <= ABOVE(outer); o++) {
        // No inner coordinate is valid where the outer one is not. A negative coordinate wraps to a huge one.
        Coordinates inner_end =
            outer + (uint)o < (uint)shape.outer.extent.value ? (Coordinates)shape.inner.extent.value : (Coordinates)0;
        UNROLL_INNER for (Index i = -BELOW(inner); i <= ABOVE(inner); i++) {
            Index from = at + o * shape.outer.stride.value + i * shape.inner.stride.value;
#if SERIAL
            SrcVector stored = inside ? LOAD_VECTOR(taps + from) : gather_masked(taps, from, 1, shape.size);
#else  // a branch would make one load wait for another, so the address is clamped
            SrcVector stored = LOAD_VECTOR(taps + MIN_OF((Offset)from, shape.size - WIDTH));
#endif
            Floats tap = inner + (uint)i < inner_end ? WIDEN(SRC, WIDTH, stored) : 0.0f;
            sum += PHASE == MIRROR ? tap : tap * tap;
        }
    }
    return sum;
}

#if KEEPS_ROWS
INLINE Floats window_sum(const Floats *row_sums) {
    Floats sum = row_sums[0];
    UNROLL for (int row = 1; row <= BELOW(rows) + ABOVE(rows); row++)
        sum += row_sums[row];
    return sum;
}
#define WINDOW_SUM(r) window_sum(row_sums + (r))
#else
#define WINDOW_SUM(r) sums[r]
#endif

// Loads the first `count` lanes, as floats.
#define LOAD_LANES(type, p, count, into) \
    do { \
        LANES(STORED(type), WIDTH) loaded = {0}; \
        if ((count) >= WIDTH) { \
            loaded.all = SERIAL ? VLOAD(WIDTH, p) : ALIGNED(type, WIDTH, p); \
        } else { \
            NO_UNROLL for (int lane = 0; lane < (count); lane++) \
                loaded.lane[lane] = (p)[lane]; \
        } \
        into = WIDEN(type, WIDTH, loaded.all); \
    } while (0)

// `other` is diff_dst in the phase GRADIENT, and src in the phase MIRROR.
#define BUFFERS(qualifier) \
    const global Src *qualifier taps, const global STORED(TYPE) *qualifier other, global STORED(TYPE) *qualifier dst, \
        global float *qualifier direct, global float *qualifier cross

BODY box_of_item(Index id, BUFFERS(), Formula formula, Shape shape) {
    // Find the item's column and its first row.
    Index pitch = shape.rows.stride.value;
    Index rows = shape.rows.extent.value;
    if (id >= shape.items) return;
    Index column = div_mod(&id, shape.vectors_in_row) * WIDTH;
    Index first = div_mod(&id, shape.chunks) * ROWS;
    if (SERIAL) column = MIN_OF(column, MAX_OF(pitch - WIDTH, 0));  // the last vector overlaps its neighbour
    Index origin = id * rows * pitch + column;
    Index lanes = SERIAL ? pitch : WIDTH;
    Coordinates outer = coordinates_on(shape.outer, origin);
    Coordinates inner = coordinates_on(shape.inner, origin);

    // Sum the windows.
#if KEEPS_ROWS
    Floats row_sums[BELOW(rows) + ROWS + ABOVE(rows)];
#else
    Floats sums[ROWS];
    FOR_ROWS(r, 0, SERIAL ? rows + BELOW(rows) : ROWS)
        sums[r] = 0.0f;
#endif
    Index behind = BELOW(outer) * shape.outer.stride.value + BELOW(inner) * shape.inner.stride.value;
    Index ahead = ABOVE(outer) * shape.outer.stride.value + ABOVE(inner) * shape.inner.stride.value + WIDTH;
    UNROLL_OUTER for (Index row = -BELOW(rows); row < (SERIAL ? MIN_OF(ROWS, rows - first) : ROWS) + ABOVE(rows);
                      row++) {
        Index at = origin + (first + row) * pitch;
        bool is_valid = is_within(first + row, rows);
#if KEEPS_ROWS
        Floats *sum = row_sums + BELOW(rows) + row;
        if (!is_valid) *sum = 0.0f;
        else if (at >= behind && at + ahead <= shape.size) *sum = row_sum(taps, at, true, outer, inner, shape);
        else *sum = row_sum(taps, at, false, outer, inner, shape);
#else
        if (!is_valid && (SERIAL || !SMALL)) continue;
        Floats sum = row_sum(taps, at, at >= behind && at + ahead <= shape.size, outer, inner, shape);
        FOR_ROWS(r, row - ABOVE(rows), row + BELOW(rows) + 1)
            sums[r] += is_valid ? sum : 0.0f;
#endif
    }

    // Apply the formula, and store the results.
    FOR_ROWS(r, 0, rows - first) {
        Index at = origin + (first + r) * pitch;
        Floats x;
#if PHASE == GRADIENT
        Floats dy;
        LOAD_LANES(TYPE, taps + at, lanes, x);
        LOAD_LANES(TYPE, other + at, lanes, dy);
        Gradient gradient = gradient_of(x, dy, WINDOW_SUM(r), formula);
        STORE_LANES(f32, WIDTH, gradient.direct, direct + at, lanes);
        STORE_LANES(f32, WIDTH, gradient.cross, cross + at, lanes);
#else
#if PHASE == FORWARD
        LOAD_LANES(TYPE, taps + at, lanes, x);
        Floats result = normalise(x, WINDOW_SUM(r), formula).values;
#else
        Floats direct_term;
        LOAD_LANES(TYPE, other + at, lanes, x);
        LOAD_LANES(f32, direct + at, lanes, direct_term);
        Floats result = direct_term - x * WINDOW_SUM(r);
#endif
        VECTOR(STORED(TYPE), WIDTH) stored = NARROW(TYPE, WIDTH, result);
        STORE_LANES(TYPE, WIDTH, stored, dst + at, lanes);
#endif
    }
}

KERNEL box(BUFFERS(restrict), Formula formula, Shape shape) {
    box_of_item(GLOBAL_ID + await_earlier_launch(), taps, other, dst, direct, cross, formula, shape);
}
