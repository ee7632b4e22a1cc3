// LRN in one pass. An item walks along the channels one vector at a step, with the window in registers,
// so each element is loaded about once, and the backward pass needs no workspace.
//
// Without ALONG a vector holds pixels, which lie APART, and a step is one channel. With ALONG it holds neighbouring
// channels, PARTS vectors make a block, and the window is shifted out of the vectors on either side.
// RAGGED: vectors run on from one pixel's channels into the next one's, so each lane has its own borders.
// PADDED: the last block has lanes beyond the channels. BELOW and ABOVE are the window's reach.
// Within a channel, the steps are rows instead: beside.cl tells how.
//
// A walk has LENGTH results. In a group that is a constant: all loads are in flight at once, and the compiler
// drops what is computed for lanes and steps beside the walk but not needed. TILE neighbouring pixels go through
// all their channels before the next ones begin, so that the caches still hold a walk's neighbours.
#include "formula.cl"

// The window's reach in steps.
#define BEHIND (ALONG ? 1 : BELOW)
#define AHEAD (ALONG ? 1 : ABOVE)
#define RING (BEHIND + AHEAD + 1)
// A result is ready LAG steps after its own, and a walk starts LEAD steps before its first result.
#define LAG (BACKWARD ? BEHIND + AHEAD : AHEAD)
#define LEAD (BACKWARD ? BEHIND + AHEAD : BEHIND)

typedef struct {
    Index size, pixels, channels, line, steps, step, column_step, length;
    Divisor abreast, columns, chunks, padded_channels, moated_row;
} Shape;
typedef struct { Floats at[RING]; } Ring;

#include "beside.cl"

INLINE void push(Ring *ring, Floats newest) {
    UNROLL for (int j = 0; j < RING - 1; j++) ring->at[j] = ring->at[j + 1];
    ring->at[RING - 1] = newest;
}

#if ALONG
// The lanes of `a` from number `by` on, and then those of `b`.
INLINE float8 shifted8(float8 a, float8 b, int by) {
    float16 v = (float16)(a, b);
    return by == 0 ? a : by == 1 ? v.s12345678 : by == 2 ? v.s23456789 : by == 3 ? v.s3456789a
        : by == 4 ? v.s456789ab : by == 5 ? v.s56789abc : by == 6 ? v.s6789abcd : by == 7 ? v.s789abcde : b;
}

INLINE Floats shifted(Floats a, Floats b, int by) {
#if WIDTH == 4
    return shifted8((float8)(a, b), 0.0f, by).lo;
#elif WIDTH == 8
    return shifted8(a, b, by);
#else
    if (by < 8) return (float16)(shifted8(a.lo, a.hi, by), shifted8(a.hi, b.lo, by));
    return (float16)(shifted8(a.hi, b.lo, by - 8), shifted8(b.lo, b.hi, by - 8));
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

INLINE Offset offset_of(Index origin, Offset step, Shape shape) {
    return origin + step / PARTS * (RAGGED ? WIDTH : shape.step) + step % PARTS * WIDTH;
}

// A step outside the tensor loads a valid one, since a branch here would make one load wait for another.
INLINE SrcVector load_step(const global Src *src, Index origin, Index step, bool inside, Shape shape) {
    if (RAGGED) return VECTOR_AT(src + (Offset)LEAST(MOST(step, 0) * WIDTH, (shape.size & -WIDTH) - WIDTH));
    src += offset_of(origin, inside ? step : LEAST(MOST(step, 0), shape.steps - 1), shape);
    return APART > 1 ? gather(src, APART) : VECTOR_AT(src);
}

INLINE Floats values_of(SrcVector loaded, const global Src *src, Index step, bool inside, Shape shape) {
    Floats values = WIDEN(SRC, WIDTH, loaded);
    if (!RAGGED) return inside || is_within(step, shape.steps) ? values : 0.0f;
    if (step == shape.size / WIDTH) values = WIDEN(SRC, WIDTH, gather_at_edge(src, step * WIDTH, 1, shape.size));
    return values;  // window_sum leaves out the steps beyond the ends
}

INLINE Floats without_padding(Floats values, Index step, Shape shape) {
    return PADDED ? (channels_at(step, shape) < (int)shape.channels ? values : 0.0f) : values;
}

typedef struct { Ring x, squares, direct, shared; } Window;

// Takes in x at `step`, and dy at AHEAD steps before it, which may be known to lie `inside` the tensor.
// Returns the result at LAG steps before it.
INLINE Floats advance(Window *window, Floats x, Floats dy, Index step, bool inside, Seat *seat, Formula formula,
                      Shape shape) {
    Index centre = step - AHEAD;
    push(&window->x, x);
    push(&window->squares, x * x);
    Floats squares = window_sum(window->squares, BELOW, ABOVE, channels_at(centre, shape), shape);
    squares = sum_beside(squares, BELOW, ABOVE, BACKWARD ? 0 : LAG, seat);
    if (!BACKWARD) return scaled(window->x.at[BEHIND], squares, formula).values;
    Gradient gradient = {0.0f, 0.0f};
    bool counts = RAGGED || inside || is_within(centre, shape.steps);
    if (!SERIAL || counts) gradient = gradient_of(window->x.at[BEHIND], dy, squares, formula);
    push(&window->direct, gradient.direct);
    push(&window->shared, counts ? without_padding(gradient.shared, centre, shape) : 0.0f);
    Floats sum = window_sum(window->shared, ABOVE, BELOW, channels_at(step - LAG, shape), shape);
    return window->direct.at[AHEAD] - window->x.at[0] * sum_beside(sum, ABOVE, BELOW, LAG, seat);
}

// APART neighbouring items hold consecutive elements, lane after lane. Those before an aligned address store each
// lane one turn early, so that all turns but the last are aligned.
INLINE void store_apart(SrcVector values, global Src *dst, Offset at) {
    LANES(STORED(SRC), WIDTH) v = {values};
    bool early = at % APART >= (Offset)get_local_id(0) % APART;
    global Src *to = dst + at;
    UNROLL for (int j = 0; j < WIDTH - 1; j++)
        (to + (early ? APART : 0))[j * APART] = early ? v.lane[j + 1] : v.lane[j];
    to[early ? 0 : (WIDTH - 1) * APART] = early ? v.lane[0] : v.lane[WIDTH - 1];
}

INLINE void store_step(global Src *dst, Index origin, Index step, Floats result, Shape shape) {
    SrcVector stored = NARROW(SRC, WIDTH, without_padding(result, step, shape));
    Offset at = offset_of(origin, step, shape);
    if (APART > 1) store_apart(stored, dst, at);
    else PUT_LANES(SRC, WIDTH, stored, dst + at, RAGGED ? shape.size - step * WIDTH : WIDTH);
}

#define TENSORS const global Src *restrict src, const global Src *restrict diff_dst, global Src *restrict dst

INLINE Index origin_of(Index pixel, Shape shape) {
    Offset number = take_digit(&pixel, shape.columns);
    Index column = number / APART * shape.column_step;
    if (APART > 1 || (SERIAL && !ALONG))  // the last vectors overlap their neighbours
        column = LEAST(column, shape.step - APART * WIDTH);
    return pixel * shape.line + column + number % APART;
}

#if SERIAL  // which prefetches PREFETCH bytes beyond each access

INLINE Floats read_step(const global Src *src, Index origin, Index step, Shape shape) {
    if (!is_within(step, shape.steps)) return 0.0f;
    if (PREFETCH) prefetch_line((const global char *)(src + offset_of(origin, step, shape)) + PREFETCH);
    return values_of(load_step(src, origin, step, true, shape), src, step, true, shape);
}

BODY walk_tile(Index tile, TENSORS, Formula formula, Shape shape) {
    Index first = take_digit(&tile, shape.chunks) * LENGTH, end = LEAST(first + LENGTH, shape.steps);
    for (Index pixel = tile * TILE; pixel < LEAST((tile + 1) * TILE, shape.pixels); pixel++) {
        Index origin = origin_of(pixel, shape);
        Window window = {{{0}}};
        for (Index step = MOST(first - LEAD, 0); step < end + LAG; step++) {
            Floats dy = BACKWARD ? read_step(diff_dst, origin, step - AHEAD, shape) : 0.0f;
            Floats result = advance(&window, read_step(src, origin, step, shape), dy, step, false, 0, formula, shape);
            if (step - LAG < first) continue;
            if (PREFETCH) prefetch_line((global char *)(dst + offset_of(origin, step - LAG, shape)) + PREFETCH);
            store_step(dst, origin, step - LAG, result, shape);
        }
    }
}

KERNEL walk(TENSORS, Formula formula, Shape shape) { walk_tile(ITEM, src, diff_dst, dst, formula, shape); }

#else

// OVERLAPS: the last walk begins early, so as to be as long as the others, and stores only its own results.
// WHOLE: one walk takes all steps, so the compiler knows that those beside it are zero.
#define STEPS (LEAD + LENGTH + LAG)

KERNEL walk(TENSORS, Formula formula, Shape shape) {
    local Floats board[BESIDE ? 2 * GROUP : 1];
    Index number = ITEM, part = PARTS > LENGTH ? take_digit(&number, shape.abreast) : 0;
    Index pixel = (Offset)number % TILE, tile = BESIDE ? get_group_id(0) : (Offset)number / TILE;
    Index own = (take_digit(&tile, shape.chunks) * shape.abreast.by + part) * LENGTH;
    if (WHOLE) shape.steps = LENGTH;
    Index first = WHOLE ? 0 : LEAST(own, shape.steps - LENGTH);
    pixel += tile * TILE;
    if (!BESIDE && pixel >= shape.pixels) return;
    Seat seat = BESIDE ? seat_in(tile, board, shape) : (Seat){.origin = origin_of(pixel, shape), .stores = true};
    Index origin = seat.origin;

    SrcVector xs[STEPS], dys[STEPS];
    UNROLL for (int j = -LEAD; j < LENGTH + LAG; j++) {
        xs[LEAD + j] = load_step(src, origin, first + j, is_within(j, LENGTH), shape);
        if (BACKWARD && j >= 0)
            dys[LEAD + j] = load_step(diff_dst, origin, first + j - AHEAD, is_within(j - AHEAD, LENGTH), shape);
    }
    Window window = {{{0}}};
    UNROLL for (int j = -LEAD; j < LENGTH + LAG; j++) {
        Floats x = values_of(xs[LEAD + j], src, first + j, is_within(j, LENGTH), shape), dy = 0.0f;
        if (BACKWARD && j >= 0) dy = values_of(dys[LEAD + j], diff_dst, first + j - AHEAD, true, shape);
        seat.step = j;
        Floats result = advance(&window, x, dy, first + j, is_within(j - AHEAD, LENGTH), &seat, formula, shape);
        if (j >= LAG && seat.stores && (!OVERLAPS || first + j - LAG >= own))
            store_step(dst, origin, first + j - LAG, result, shape);
    }
}

#endif
