// The serial form of reduce.cl.
//
// An item keeps a strip of up to STRIP vector accumulators in the first cache, and takes a few steps for each of them
// in turn. So it reads src nearly in the order of memory, whichever axes are reduced. With ROWS, each result has a
// vector of its own, whose lanes are combined only at the end.
//
//   GATHERS      the lanes of a vector lie `lane_stride` apart
//   NEAR         that stride if it is so small that the lanes lie within two wide vectors, and else 0
//   STEP_LENGTH  the neighbouring elements that a step takes for each lane: one, or with NEAR a whole short run
//   PACKED_ROWS  the rows of a narrow matrix that one vector takes, where it is reduced down its columns; else 1
//   BLOCKED      the work is worth a second loop, which advances WIDTH accumulators at once in registers

#define ELEMENTS_IN_STEP (ROWS ? WIDTH : PACKED_ROWS)  // of a run, which may end in a tail of fewer
#define PREFETCH 4096  // bytes ahead in a row
#define CHAINS 4  // independent accumulators, which hide the latency of COMBINE

#if GATHERS
#define LANE_STRIDE shape.lane_stride
#else
#define LANE_STRIDE 1
#endif

#if NEAR && CPU_BUILTINS
// All elements of a step are picked from the same NEAR vectors, of which the last may overhang src.
#define NTH_ELEMENT(j) \
    __builtin_shufflevector(low, high, j, NEAR + j, 2 * NEAR + j, 3 * NEAR + j, 4 * NEAR + j, 5 * NEAR + j, \
                            6 * NEAR + j, 7 * NEAR + j)
#define NTH_VECTOR(n) map(VLOAD(WIDTH, p + MIN_OF(n, NEAR - 1) * WIDTH), norm)
#else
#define NTH_ELEMENT(j) map(GATHERS ? gather(p + MIN_OF(j, STEP_LENGTH - 1), LANE_STRIDE) : VLOAD(WIDTH, p), norm)
#endif

INLINE Mapped load_step(const global Src *p, SrcShape shape, Norm norm) {
    if (ELEMENTS_IN_STEP > 1 || NEAR) prefetch_cache_line((const global char *)p + PREFETCH);
#ifdef NTH_VECTOR
    VECTOR(ACC, 16) low = (VECTOR(ACC, 16))(NTH_VECTOR(0), NTH_VECTOR(1));
    VECTOR(ACC, 16) high = (VECTOR(ACC, 16))(NTH_VECTOR(2), NTH_VECTOR(3));
    if (STEP_LENGTH == 4) {  // LLVM has no quick way to pick every fourth lane
        low = (VECTOR(ACC, 16))(COMBINE(low.even, low.odd), COMBINE(high.even, high.odd));
        return COMBINE(low.even, low.odd);
    }
#endif
    Mapped total = NTH_ELEMENT(0);
#if STEP_LENGTH > 1
    Mapped further[] = {NTH_ELEMENT(1), NTH_ELEMENT(2), NTH_ELEMENT(3)};
    UNROLL for (int j = 0; j < STEP_LENGTH - 1; j++)
        total = COMBINE(total, further[j]);
#endif
    return total;
}

// Takes `count` steps for one accumulator, from the offset `at` on.
INLINE Mapped accumulate(Mapped total, const global Src *src, Index at, Index count, SrcShape shape, Norm norm) {
    const long stride = ROWS ? WIDTH : shape.step_stride;
    // The last steps go first if their vectors reach beyond src.
    for (; count > 0 && at + (count - 1) * stride + (WIDTH - 1) * (long)LANE_STRIDE >= shape.size; count--) {
        NO_UNROLL for (int j = 0; j < STEP_LENGTH; j++) {
            Mapped last = map(gather_masked(src, at + (count - 1) * stride + j, LANE_STRIDE, shape.size), norm);
            total = COMBINE(total, last);
        }
    }
    const global Src *p = src + at;
    if (count >= CHAINS) {
        Mapped chains[CHAINS] = {total, INITIAL, INITIAL, INITIAL};
        for (; count >= CHAINS; count -= CHAINS) {
            UNROLL for (int j = 0; j < CHAINS; j++, p += stride) {
                Mapped values = load_step(p, shape, norm);
                chains[j] = COMBINE(chains[j], values);
            }
        }
        Mapped low = COMBINE(chains[0], chains[1]);
        Mapped high = COMBINE(chains[2], chains[3]);
        total = COMBINE(low, high);
    }
    NO_UNROLL for (; count > 0; count--, p += stride) {
        Mapped values = load_step(p, shape, norm);
        total = COMBINE(total, values);
    }
    return total;
}

#if BLOCKED
// Takes `count` steps, and then `tail` lanes, for each of WIDTH accumulators. No vector may reach beyond src.
INLINE void accumulate_block(Mapped *totals, const global Src *src, const Index *offsets, Index count, Index tail,
                             SrcShape shape, Norm norm) {
    Mapped block[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++)
        block[j] = totals[j];
    NO_UNROLL for (; count > 0; count--, src += ROWS ? WIDTH : shape.step_stride) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            Mapped values = load_step(src + offsets[j], shape, norm);
            block[j] = COMBINE(block[j], values);
        }
    }
    if (ELEMENTS_IN_STEP > 1 && tail) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            Mapped values = mask_lanes(load_step(src + offsets[j], shape, norm), 0, tail);
            block[j] = COMBINE(block[j], values);
        }
    }
    UNROLL for (int j = 0; j < WIDTH; j++)
        totals[j] = block[j];
}
#endif

typedef VECTOR(ACC, 8) Eight;

// Combines neighbouring lanes, as x86's hadd does. They stay in their half of the vector, where they move fastest.
INLINE Eight combine_pairs(Eight a, Eight b) {
    Eight even = (Eight)(a.s02, b.s02, a.s46, b.s46);
    Eight odd = (Eight)(a.s13, b.s13, a.s57, b.s57);
    return COMBINE(even, odd);
}

// Lane j of the result combines all lanes of totals[j].
INLINE Eight reduce_lanes_of_eight(const Mapped *totals) {
#if WIDTH == 8
    const Eight *v = totals;
#else
    Eight v[8];
    UNROLL for (int j = 0; j < 8; j++)
        v[j] = COMBINE(totals[j].lo, totals[j].hi);
#endif
    Eight a = combine_pairs(combine_pairs(v[0], v[1]), combine_pairs(v[2], v[3]));
    Eight b = combine_pairs(combine_pairs(v[4], v[5]), combine_pairs(v[6], v[7]));
    Eight low = (Eight)(a.lo, b.lo);
    Eight high = (Eight)(a.hi, b.hi);
    return COMBINE(low, high);
}

INLINE Total reduce_lanes_of_each(const Mapped *totals) {
#if WIDTH == 8
    return reduce_lanes_of_eight(totals);
#else
    return (Total)(reduce_lanes_of_eight(totals), reduce_lanes_of_eight(totals + 8));
#endif
}

// Combines the PACKED_ROWS rows of a total into its first one.
INLINE Total unpacked(Total total, Index columns) {
    LANES(ACC, WIDTH) rows = {total};
    NO_UNROLL for (Index lane = PACKED_ROWS * columns - 1; lane >= columns; lane--)
        rows.lane[lane - columns] = COMBINE(rows.lane[lane - columns], rows.lane[lane]);
    return rows.all;
}

BODY reduce_strip(Index id, DST_PARAMETERS, SRC_PARAMETERS) {
    // Find the item's split and its outputs.
    const int accumulators_per_output = ROWS ? WIDTH : 1;
    Index split = id;
    Index first = div_mod(&split, shape.groups_per_split) * shape.outputs_per_item;
    int outputs = MIN_OF(shape.outputs_per_item, dst_shape.outputs - first);
    int accumulators = ROWS ? MIN_OF(outputs * WIDTH, dst_shape.line - first * WIDTH) : outputs;

    // Start the accumulators, and find their offsets in src, with divisions only where the innermost dimension wraps.
    Mapped totals[STRIP + WIDTH];
    Index offsets[STRIP];
    for (int n = 0; n < outputs * accumulators_per_output; n++)
        totals[n] = INITIAL;
    for (int n = 0; n < accumulators;) {
        Index index = first * accumulators_per_output + n;
        Index offset = kept_offset(index, kept, shape);
        Index stride = kept->stride;
        Index until_wrap = kept->extent.value - div_mod(&index, kept->extent);
        for (int end = MIN_OF(n + until_wrap, accumulators); n < end; n++, offset += stride)
            offsets[n] = offset;
    }

    // Each turn takes up to `depth` steps of one run, for every accumulator.
    Index step = split * shape.steps_per_split;
    Index end = MIN_OF(step + shape.steps_per_split, shape.steps);
    while (step < end) {
        Index run_number = step;
        Index step_in_run = div_mod(&run_number, shape.steps_per_run);
        Index steps = MIN_OF(MIN_OF(shape.steps_per_run.value - step_in_run, end - step), shape.depth);
        Run run = runs[run_number];
        Index full_in_run = run.length / ELEMENTS_IN_STEP;
        Index full_steps = MIN_OF(steps, full_in_run - step_in_run);
        Index start = run.offset + step_in_run * shape.step_stride;
        Index left_over = is_within(full_in_run - step_in_run, steps) ? run.length % ELEMENTS_IN_STEP : 0;
        Index tail = PACKED_ROWS > 1 ? left_over * dst_shape.line : left_over;  // in lanes
        int n = 0;
#if BLOCKED
        for (; n + WIDTH <= accumulators; n += WIDTH) {
            long last = (long)offsets[n + WIDTH - 1] + start + (steps - 1) * shape.step_stride;
            if (last + (WIDTH - 1) * (long)LANE_STRIDE >= shape.size) break;
            accumulate_block(totals + n, src + start, offsets + n, full_steps, tail, shape, norm);
        }
#endif
        for (; n < accumulators; n++) {
            totals[n] = accumulate(totals[n], src, offsets[n] + start, full_steps, shape, norm);
#if ELEMENTS_IN_STEP > 1
            if (tail) {
                SrcVector last = load_masked(src, offsets[n] + start + full_steps * shape.step_stride, shape.size);
                Mapped values = mask_lanes(map(last, norm), 0, tail);
                totals[n] = COMBINE(totals[n], values);
            }
#endif
        }
        step += steps;
    }

    for (int n = 0; n < outputs; n++) {
        Index output = first + n;
        Total total = ROWS ? reduce_lanes_of_each(totals + n * WIDTH) : totals[n];
        store_total(DST_ARGUMENTS, split, output, PACKED_ROWS > 1 ? unpacked(total, dst_shape.line) : total);
    }
}

KERNEL reduce(DST_PARAMETERS, SRC_PARAMETERS) {
    reduce_strip(GLOBAL_ID, DST_ARGUMENTS, src, runs, kept, shape);
}

// An item combines the splits of one output.
KERNEL combine(DST_PARAMETERS, Teams teams) {
    Total total = INITIAL;
    for (Index split = 0; split < dst_shape.splits; split++) {
        Total partial = partials[split * dst_shape.outputs + GLOBAL_ID];
        total = COMBINE(total, partial);
    }
    store_output(dst, GLOBAL_ID, total, dst_shape, norm POST_OP_ARGUMENTS);
}
