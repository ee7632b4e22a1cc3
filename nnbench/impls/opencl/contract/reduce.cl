// Reduces any axes of any layout. The host (nest.py) turns them into kept dimensions, and runs of reduced elements.
//
//     for each output:                  an index into the kept dimensions
//         for each run:
//             for each step in the run: one vector of src
//                 total = COMBINE(total, map(vector))
//         store finish(total)
//
// With ROWS, a vector lies along a run. Without, it lies across neighbouring results. An output is the vector of
// RESULTS results that are stored together.
//
// Where the outputs are too few to fill the device, their steps are cut into splits. Each split leaves a partial
// total, and those are combined in a fixed order, so the results repeat from run to run.
#include "../indexing.cl"

#if ROWS && !SERIAL
#define RESULTS 1
#else
#define RESULTS WIDTH
#endif
#include "algebra.cl"

typedef struct { Index offset, length; } Run;
typedef struct {
    Divisor extent;
    Index stride;
} Dimension;
typedef struct {
    Divisor interleaved;  // teams whose items alternate, so that they read neighbouring outputs
    Divisor size;  // items in a team
    Index per_group;
} Teams;
typedef struct {
    Index outputs;
    Index splits;
    Index count;  // see finish
    Index line;  // results after which an output may be cut short, in the serial form
    Divisor outputs_in_line;
} DstShape;
typedef struct {
    Index size;  // elements in src
    Index dimensions;  // that are kept
    Index outermost_stride;
    Run first_run;
    Index steps;  // for one output
    Index steps_per_split;
    Index step_stride;
    Divisor steps_per_run;
    Divisor groups_per_split;
#if SERIAL
    Index outputs_per_item;
    Index depth;  // the steps that an item takes for one output before it turns to the next
    Index lane_stride;
#else
    Index run_stride;
    Teams teams;
#endif
} SrcShape;

#define DST_PARAMETERS global STORED(DST) *dst, global Total *partials, DstShape dst_shape, Norm norm
#define SRC_PARAMETERS \
    const global Src *restrict src, const global Run *restrict runs, constant Dimension *kept, global uint *arrivals, \
        SrcShape shape

// Turns an index into the kept dimensions into an offset in src.
INLINE Index kept_offset(Index index, constant Dimension *kept, SrcShape shape) {
    Index offset = 0;
    NO_UNROLL for (int left = shape.dimensions; left > 1; left--, kept++)
        offset += div_mod(&index, kept->extent) * kept->stride;
    return offset + index * shape.outermost_stride;
}

INLINE void store_output(global STORED(DST) *dst, Index output, Total total, DstShape dst_shape, Norm norm) {
    DstVector results = finish(total, dst_shape.count, norm);
#if SERIAL
    Index line = output;
    Index at = div_mod(&line, dst_shape.outputs_in_line) * RESULTS;
    STORE_LANES(DST, RESULTS, results, dst + line * dst_shape.line + at, dst_shape.line - at);
#else
    STORE_VECTOR(DST, RESULTS, results, dst + output * RESULTS);
#endif
}

// Stores the output itself, or one split's partial total.
INLINE void store_total(DST_PARAMETERS, Index split, Index output, Total total) {
    if (dst_shape.splits == 1)
        store_output(dst, output, total, dst_shape, norm);
    else
        partials[split * dst_shape.outputs + output] = total;
}

#if SERIAL
#include "serial.cl"
#else
#include "teams.cl"
#endif
