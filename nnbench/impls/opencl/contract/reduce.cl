// Reduces runs of elements (see fold.py). With ROWS a vector lies along a run; without, across neighbouring
// results. A step is one vector of one run. Where results are too few to fill the device, their steps are cut
// into splits, and `combine` joins the splits' partial results. The order is fixed, so results repeat.
#include "../indexing.cl"

#if ROWS && !SERIAL
#define RESULTS 1
#else
#define RESULTS WIDTH
#endif
#include "algebra.cl"

typedef struct { Index offset, length; } Run;
typedef struct { Divisor extent; Index stride; } Dimension;
typedef struct { Divisor abreast, members; Index slots; } Team;
typedef struct { Index slots, splits, count, line; Divisor slots_in_line; } Output;
typedef struct {
    Index size, dimensions, outermost_stride;
    Run first_run;
    Index steps, share, stride;  // a split takes `share` steps
    Divisor steps_in_run, groups;
#if SERIAL
    Index together, depth, lane_stride;  // an item takes `depth` steps of each of `together` slots in turn
#else
    Index run_stride;
    Team team;
#endif
} Shape;

INLINE Index kept_offset(Index number, constant Dimension *kept, Shape shape) {
    Index offset = 0;
    _Pragma("unroll 1") for (int left = shape.dimensions; left > 1; left--, kept++)
        offset += take_digit(&number, kept->extent) * kept->stride;
    return offset + number * shape.outermost_stride;
}

INLINE void write_results(global STORED(DST) *dst, Index slot, Slot total, Output output, Norm norm) {
    DstVector results = finish(total, output.count, norm);
#if SERIAL
    Index at = take_digit(&slot, output.slots_in_line) * RESULTS;
    PUT_LANES(DST, RESULTS, results, dst + slot * output.line + at, output.line - at);
#else
    PUT_VECTOR(DST, RESULTS, results, dst + slot * RESULTS);
#endif
}

#define OUTPUTS global STORED(DST) *dst, global Slot *partials, Output output, Norm norm
#define INPUTS \
    const global Src *restrict src, const global Run *restrict runs, constant Dimension *kept, global uint *tickets, \
        Shape shape

INLINE void deliver(OUTPUTS, Index split, Index slot, Slot total) {
    if (output.splits == 1)
        write_results(dst, slot, total, output, norm);
    else
        partials[split * output.slots + slot] = total;
}

#if SERIAL
#include "serial.cl"
#else
#include "teams.cl"
#endif
