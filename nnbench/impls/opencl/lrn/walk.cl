// LRN in one pass, forward or backward, by a sliding window.
//
// The tensor is cut into columns that run along the window's axis. A step is one vector of a column, and a walk is
// the LENGTH steps whose results one item computes.
//
// It is fast because the window stays in registers, so each element is loaded about once and the backward pass needs
// no workspace. In the group form LENGTH is a constant, so all loads of a walk are in flight at once, and the compiler
// drops what is computed beside the walk but not needed. TILE neighbouring columns finish all their walks before the
// next ones begin, so the steps that two walks share are still in the cache.
//
//   BELOW, ABOVE       the window's reach on either side of its centre
//   CHANNEL_LANES      a vector holds neighbouring channels (nhwc, blocks); otherwise it holds pixels (nchw)
//   VECTORS_PER_BLOCK  the vectors in a block of channels
//   RAGGED             vectors run on from one pixel's channels into the next one's, and the last may overhang
//   PADDED             the last block has lanes beyond the channels
//   LANE_STRIDE        the distance of a vector's pixels; at a warp's width, loads coalesce with no alignment
//   WITHIN_CHANNEL     the steps are rows of a plane, and beside.cl adds the window's second axis
//   ONE_WALK           a column is a single walk of constant LENGTH, so the steps beside it are known to be zero
#include "formula.cl"

typedef struct {
    Index size;  // elements in the tensor
    Index columns;  // in the tensor
    Index channels;
    Index pixel_starts;  // has a bit at each multiple of that
    Index outer_stride;  // from the columns of one outer index, such as an image, to those of the next
    Index steps;  // in a column
    Index step_stride;
    Index column_stride;
    Index length;  // of a walk, for the serial form
    Divisor walks_per_block;  // which neighbouring items take
    Divisor inner_columns;  // for each outer index
    Divisor chunks;  // of a column; each is one walk, or the walks of one block
    Divisor padded_channels;
    Divisor row_with_gap;  // see beside.cl
} Shape;

#include "beside.cl"
#include "window.cl"

// NVIDIA's compiler moves loads from restrict pointers down to their uses, even past a fence. In a long walk, they
// would then wait for each other.
#define LOADS_FIRST (!SERIAL && !CHANNEL_LANES && !WITHIN_CHANNEL)
#if LOADS_FIRST
#define TENSORS const global Src *src, const global Src *diff_dst, global Src *dst
#else
#define TENSORS const global Src *restrict src, const global Src *restrict diff_dst, global Src *restrict dst
#endif

INLINE Offset offset_of(Index origin, Offset step, Shape shape) {
    return origin + step / VECTORS_PER_BLOCK * (RAGGED ? WIDTH : shape.step_stride) + step % VECTORS_PER_BLOCK * WIDTH;
}

// A step outside the tensor loads a valid one instead, since a branch here would make one load wait for another.
INLINE SrcVector load_step(const global Src *src, Index origin, Index step, bool inside, Shape shape) {
    src += offset_of(origin, inside ? step : MIN_OF(MAX_OF(step, 0), shape.steps - 1), shape);
    return LANE_STRIDE > 1 ? gather(src, LANE_STRIDE) : LOAD_VECTOR(src);
}

// Converts what load_step gave. A step outside the tensor counts as zeros, unless window_sum leaves it out anyway.
INLINE Floats widen_step(SrcVector loaded, Index step, bool inside, Shape shape) {
    return RAGGED || inside || is_within(step, shape.steps) ? WIDEN(SRC, WIDTH, loaded) : 0.0f;
}

// LANE_STRIDE neighbouring items hold consecutive elements, lane after lane. Those that lie before an aligned address
// store each lane one turn early, so that the warp's stores are aligned in all turns but the last.
INLINE void scatter(SrcVector values, global Src *dst, Offset at) {
    LANES(STORED(SRC), WIDTH) v = {values};
    bool early = at % LANE_STRIDE >= (Offset)get_local_id(0) % LANE_STRIDE;
    global Src *to = dst + at;
    UNROLL for (int j = 0; j < WIDTH - 1; j++)
        (to + (early ? LANE_STRIDE : 0))[j * LANE_STRIDE] = early ? v.lane[j + 1] : v.lane[j];
    to[early ? 0 : (WIDTH - 1) * LANE_STRIDE] = early ? v.lane[0] : v.lane[WIDTH - 1];
}

// `whole` tells that the step is known not to overhang the tensor.
INLINE void store_step(global Src *dst, Index origin, Index step, Floats result, bool whole, Shape shape) {
    SrcVector stored = NARROW(SRC, WIDTH, zero_padding(result, step, shape));
    Offset at = offset_of(origin, step, shape);
    if (LANE_STRIDE > 1)
        scatter(stored, dst, at);
    else
        STORE_LANES(SRC, WIDTH, stored, dst + at, whole ? WIDTH : shape.size - step * WIDTH);
}

// Returns the offset of a column's first step.
INLINE Index origin_of(Index column, Shape shape) {
    Index outer = column;
    Offset inner = div_mod(&outer, shape.inner_columns);
    Index offset = inner / LANE_STRIDE * shape.column_stride;
    if (LANE_STRIDE > 1 || (SERIAL && !CHANNEL_LANES))  // the last vectors overlap their neighbours, to stay whole
        offset = MIN_OF(offset, shape.step_stride - LANE_STRIDE * WIDTH);
    return outer * shape.outer_stride + offset + inner % LANE_STRIDE;
}

#if SERIAL  // An item takes one walk in each column of a tile, and prefetches PREFETCH bytes beyond each access.

#if ONE_WALK
#define UNROLL_WALK UNROLL
#else
#define UNROLL_WALK
#endif

INLINE Floats read_step(const global Src *src, Index origin, Index step, Shape shape) {
    if (!is_within(step, shape.steps)) return 0.0f;
    if (PREFETCH) prefetch_cache_line((const global char *)(src + offset_of(origin, step, shape)) + PREFETCH);
    return widen_step(load_step(src, origin, step, true, shape), step, true, shape);
}

BODY walk_tile(Index id, TENSORS, Formula formula, Shape shape) {
    Index tile = id;
    if (ONE_WALK) shape.steps = LENGTH;
    Index first = ONE_WALK ? 0 : div_mod(&tile, shape.chunks) * LENGTH;
    Index end = MIN_OF(first + LENGTH, shape.steps);
    for (Index column = tile * TILE; column < MIN_OF((tile + 1) * TILE, shape.columns); column++) {
        Index origin = origin_of(column, shape);
        Window window = {{{0}}};
        UNROLL_WALK for (Index step = MAX_OF(first - LEAD, 0); step < end + LAG; step++) {
            Floats dy = BACKWARD ? read_step(diff_dst, origin, step - AHEAD, shape) : 0.0f;
            Floats x = read_step(src, origin, step, shape);
            if (!BACKWARD && step - LAG < first) {
                take_in(&window, x);
                continue;
            }
            Floats result = slide(&window, x, dy, step, false, 0, formula, shape);
            if (step - LAG < first) continue;
            if (PREFETCH) prefetch_cache_line((global char *)(dst + offset_of(origin, step - LAG, shape)) + PREFETCH);
            store_step(dst, origin, step - LAG, result, !RAGGED, shape);
        }
    }
}

KERNEL walk(TENSORS, Formula formula, Shape shape) { walk_tile(GLOBAL_ID, src, diff_dst, dst, formula, shape); }

#else  // An item takes one walk.

// LAST_OVERLAPS: a column's last walk begins early, to be as long as the others, and stores only its own results.
#define LOADED_STEPS (LEAD + LENGTH + LAG)
// An item's vectors of channels adjoin. Stored back to back, they reach the second cache as whole sectors. The ragged
// backward pass has no registers to spare for that.
#define STORES_LAST (CHANNEL_LANES && !(RAGGED && BACKWARD))

// Returns 0, which the compiler does not know, and only once the values have been computed.
INLINE int zero_after(Floats values) {
    LANES(int, WIDTH) bits = {AS(int, WIDTH, values)};
    int any_bit = 0;
    UNROLL for (int j = 0; j < WIDTH; j++)
        any_bit |= bits.lane[j];
    return any_bit & (int)get_global_offset(0);
}

INLINE void store_walk(global Src *dst, Index origin, Index first, Index first_own, const Floats *results, bool whole,
                       Shape shape) {
    if (LENGTH > 1) origin += zero_after(results[LENGTH - 1]);  // or the first would be stored as soon as it is ready
    UNROLL for (int j = 0; j < LENGTH; j++) {
        if (!LAST_OVERLAPS || first + j >= first_own) store_step(dst, origin, first + j, results[j], whole, shape);
    }
}

KERNEL walk(TENSORS, Formula formula, Shape shape) {
    local Floats exchange[WITHIN_CHANNEL ? 2 * GROUP : 1];

    // Find the item's column, and the steps of its walk.
    Index id = GLOBAL_ID;
    Index walk_in_block = VECTORS_PER_BLOCK > LENGTH ? div_mod(&id, shape.walks_per_block) : 0;
    Index column = (Offset)id % TILE;
    Index tile = WITHIN_CHANNEL ? get_group_id(0) : (Offset)id / TILE;
    Index first_own = (div_mod(&tile, shape.chunks) * shape.walks_per_block.value + walk_in_block) * LENGTH;
    if (ONE_WALK) shape.steps = LENGTH;
    Index first = ONE_WALK ? 0 : MIN_OF(first_own, shape.steps - LENGTH);
    column += tile * TILE;
    if (!WITHIN_CHANNEL && column >= shape.columns) return;
    Item item = WITHIN_CHANNEL ? item_in_stretch(tile, exchange, shape)
                               : (Item){.origin = origin_of(column, shape), .stores = true};
    Index origin = item.origin + await_earlier_launch();

    // Issue all loads.
    SrcVector xs[LOADED_STEPS];
    SrcVector dys[LOADED_STEPS];
    UNROLL for (int j = -LEAD; j < LENGTH + LAG; j++) {
        xs[LEAD + j] = load_step(src, origin, first + j, is_within(j, LENGTH), shape);
        if (BACKWARD && j >= 0)
            dys[LEAD + j] = load_step(diff_dst, origin, first + j - AHEAD, is_within(j - AHEAD, LENGTH), shape);
    }
    if (LOADS_FIRST) mem_fence(CLK_LOCAL_MEM_FENCE);
    let_next_launch_start();

    // Slide the window over them.
    Window window = {{{0}}};
    Floats results[LENGTH];
    UNROLL for (int j = -LEAD; j < LENGTH + LAG; j++) {
        Floats x = widen_step(xs[LEAD + j], first + j, is_within(j, LENGTH), shape);
        Floats dy = 0.0f;
        if (BACKWARD && j >= 0) dy = widen_step(dys[LEAD + j], first + j - AHEAD, true, shape);
        item.step = j;
        Floats result = slide(&window, x, dy, first + j, is_within(j - AHEAD, LENGTH), &item, formula, shape);
        if (j < LAG) continue;
        results[j - LAG] = result;
        if (!STORES_LAST && item.stores && (!LAST_OVERLAPS || first + j - LAG >= first_own))
            store_step(dst, origin, first + j - LAG, result, !RAGGED, shape);
    }

    if (!STORES_LAST) return;
    if (!RAGGED || (first + LENGTH) * WIDTH <= shape.size)
        store_walk(dst, origin, first, first_own, results, true, shape);
    else
        store_walk(dst, origin, first, first_own, results, false, shape);
}

#endif
