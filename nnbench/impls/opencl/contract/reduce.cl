// Reduces any axes of any layout. The host (nest.py) turns them into kept dimensions, and runs of reduced elements.
//
//     for each output:                  an index into the kept dimensions
//         for each run:
//             for each step in the run: one vector of src
//                 total = COMBINE(total, map(vector))
//         store post_ops(finish(total))
//
// With ROWS, a vector lies along a run. Without, it lies across neighbouring results. An output is the vector of
// RESULTS results that are stored together.
//
// Where dst has blocks on a reduced axis, each result is followed by the zeros that fill its block of DST_BLOCK.
//
// Where the outputs are too few to fill the device, their steps are cut into splits. Each split leaves a partial
// total, and those are combined in a fixed order, so the results repeat from run to run. Another launch does that,
// unless LAST_SPLIT_COMBINES. Then the last split polls the totals until none is UNWRITTEN, which needs no fence.
#include "../indexing.cl"

#if ROWS && !SERIAL
#define RESULTS 1
#else
#define RESULTS WIDTH
#endif
#include "algebra.cl"
#ifdef POST_OPS
#include "post_ops.cl"
#else
#define POST_OP_PARAMETERS
#define POST_OP_ARGUMENTS
#endif

// A slot holds a partial total of one result. It is empty while its top word is UNWRITTEN. Polled integers are widened
// to 64 bits, whose top word never reaches that. As a float it is a NaN, so a total with these bits becomes OTHER_NAN.
#define UNWRITTEN 0x7fffffff
#define OTHER_NAN 0x7ffffffe
#if EXACT && LAST_SPLIT_COMBINES
#define SLOT long
#else
#define SLOT ACC
#endif
#define WORDS_IN(type) (sizeof(type) / sizeof(int))
#define WITH_WORDS(type) union { type all; int word[WORDS_IN(type)]; }

typedef VECTOR(SLOT, RESULTS) Slots;
typedef struct { Index offset, length; } Run;
typedef struct {
    Divisor extent;
    Index stride;
} Dimension;
typedef struct {
    Index interleaved;  // teams whose items alternate, so that they read neighbouring outputs
    Index size;  // items in a team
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
    Dimension innermost;  // it is in the table too, but most problems are spared the wait for that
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
#elif FOLDED
    Index results_in_line;
    Divisor tiles;  // in a line
    Index phases;
    Divisor items_per_phase;
    Teams teams;
#else
    Index run_stride;
#endif
} SrcShape;

#define DST_PARAMETERS global STORED(DST) *dst, global Slots *partials, DstShape dst_shape, Norm norm POST_OP_PARAMETERS
#define DST_ARGUMENTS dst, partials, dst_shape, norm POST_OP_ARGUMENTS
#define SRC_PARAMETERS \
    const global Src *restrict src, const global Run *restrict runs, const global Dimension *kept, SrcShape shape

// Turns an index into the kept dimensions into an offset in src.
INLINE Index kept_offset(Index index, const global Dimension *kept, SrcShape shape) {
    if (shape.dimensions == 1) return index * shape.outermost_stride;
    Index offset = div_mod(&index, shape.innermost.extent) * shape.innermost.stride;
    NO_UNROLL for (int number = 1; number < shape.dimensions - 1; number++)
        offset += div_mod(&index, kept[number].extent) * kept[number].stride;
    return offset + index * shape.outermost_stride;
}

INLINE void store_output(global STORED(DST) *dst, Index output, Total total, DstShape dst_shape,
                         Norm norm POST_OP_PARAMETERS) {
#ifndef POST_OPS
    DstVector results = finish(total, dst_shape.count, norm);
#endif
#if SERIAL
    Index line = output;
    Index in_line = div_mod(&line, dst_shape.outputs_in_line) * RESULTS;
    Index first = line * dst_shape.line + in_line;
    Index count = dst_shape.line - in_line;
#else
    Index first = output * RESULTS;
    Index count = RESULTS;
#endif
#ifdef POST_OPS
    Floats last = post_ops(finish(total, dst_shape.count, norm), first, count POST_OP_ARGUMENTS);
    DstVector results = NARROW(DST, RESULTS, last);
#endif
#if DST_BLOCK > 1
    LANES(STORED(DST), RESULTS) each = {results};
    for (int j = 0; j < MIN_OF(count, RESULTS); j++) {
        VECTOR(STORED(DST), DST_BLOCK) block = 0;
        block.s0 = each.lane[j];
        STORE_VECTOR(DST, DST_BLOCK, block, dst + (first + j) * DST_BLOCK);
    }
#else
    STORE_LANES(DST, RESULTS, results, dst + first, count);
#endif
}

// Stores the output itself, or one split's partial total.
INLINE void store_total(DST_PARAMETERS, Index split, Index output, Total total) {
    WITH_WORDS(Slots) slots = {CONVERT(SLOT, RESULTS, total)};
    if (dst_shape.splits == 1) {
        store_output(dst, output, total, dst_shape, norm POST_OP_ARGUMENTS);
    } else if (LAST_SPLIT_COMBINES) {
        UNROLL for (int j = 0; j < RESULTS; j++) {
            if (!EXACT && slots.word[j] == UNWRITTEN) slots.word[j] = OTHER_NAN;
        }
        ((volatile global Slots *)partials)[split * dst_shape.outputs + output] = slots.all;
    } else {
        partials[split * dst_shape.outputs + output] = slots.all;
    }
}

#if SERIAL
#include "serial.cl"
#elif FOLDED
#include "folds.cl"
#else
#include "batches.cl"
#endif
