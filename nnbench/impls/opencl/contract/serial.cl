// The serial form. An item keeps a strip of up to STRIP running vectors, and reads memory in its own order.
// GATHERS: the lanes of a vector are `lane_stride` apart.

#if GATHERS
#define STEP(p) terms_of(gather(p, shape.lane_stride), norm)
#define LANE_STRIDE shape.lane_stride
#else
#define STEP(p) terms_of(VLOAD(WIDTH, p), norm)
#define LANE_STRIDE 1
#endif

// Four chains hide the latency of COMBINE.
INLINE Terms take_steps(Terms total, const global Src *src, Index at, Index count, Shape shape, Norm norm) {
    const long stride = ROWS ? WIDTH : shape.stride;
    for (; count > 0 && at + (count - 1) * stride + (WIDTH - 1) * (long)LANE_STRIDE >= shape.size; count--) {
        Terms last = terms_of(gather_at_edge(src, at + (count - 1) * stride, LANE_STRIDE, shape.size), norm);
        total = COMBINE(total, last);
    }
    const global Src *p = src + at;
    if (count >= 4) {
        Terms chains[4] = {total, START, START, START};
        for (; count >= 4; count -= 4) {
            UNROLL for (int j = 0; j < 4; j++, p += stride) {
                Terms terms = STEP(p);
                chains[j] = COMBINE(chains[j], terms);
            }
        }
        Terms low = COMBINE(chains[0], chains[1]), high = COMBINE(chains[2], chains[3]);
        total = COMBINE(low, high);
    }
    _Pragma("unroll 1") for (; count > 0; count--, p += stride) {
        Terms terms = STEP(p);
        total = COMBINE(total, terms);
    }
    return total;
}

// Lane j of the result is all of totals[j].
INLINE Slot fold_each(Terms *totals) {
    UNROLL for (int count = WIDTH / 2; count > 0; count /= 2) {
        UNROLL for (int j = 0; j < count; j++) {
            Terms a = totals[2 * j], b = totals[2 * j + 1];
            Terms even = (Terms)(a.even, b.even), odd = (Terms)(a.odd, b.odd);
            totals[j] = COMBINE(even, odd);
        }
    }
    return totals[0];
}

BODY reduce_strip(Index split, OUTPUTS, INPUTS) {
    const int per_slot = ROWS ? WIDTH : 1;  // running vectors
    Index first = take_digit(&split, shape.groups) * shape.together;
    int slots = LEAST(shape.together, output.slots - first);
    int count = ROWS ? LEAST(slots * WIDTH, output.line - first * WIDTH) : slots;
    Terms totals[STRIP + WIDTH];
    Index offsets[STRIP];
    for (int n = 0; n < slots * per_slot; n++) totals[n] = START;
    Index left = 0, offset = 0;
    for (int n = 0; n < count; n++, left--, offset += kept->stride) {
        if (!left) {
            Index number = first * per_slot + n;
            offset = kept_offset(number, kept, shape);
            left = kept->extent.by - take_digit(&number, kept->extent);
        }
        offsets[n] = offset;
    }

    for (Index step = split * shape.share, end = LEAST(step + shape.share, shape.steps); step < end;) {
        Index number = step, from = take_digit(&number, shape.steps_in_run);
        Index taken = LEAST(LEAST(shape.steps_in_run.by - from, end - step), shape.depth);
        Run run = runs[number];
        Index whole = ROWS ? run.length / WIDTH : run.length;
        for (int n = 0; n < count; n++) {
            Index at = offsets[n] + run.offset;
            totals[n] = take_steps(totals[n], src, at + from * shape.stride, LEAST(taken, whole - from), shape, norm);
#if ROWS
            if (run.length % WIDTH && is_within(whole - from, taken)) {
                Terms tail = terms_of(vector_near_edge(src, at + whole * WIDTH, shape.size), norm);
                tail = terms_within(tail, whole * WIDTH, run.length);
                totals[n] = COMBINE(totals[n], tail);
            }
#endif
        }
        step += taken;
    }
    for (int n = 0; n < slots; n++)
        deliver(dst, partials, output, norm, split, first + n, ROWS ? fold_each(totals + n * WIDTH) : totals[n]);
}

KERNEL reduce(OUTPUTS, INPUTS) { reduce_strip(ITEM, dst, partials, output, norm, src, runs, kept, tickets, shape); }

KERNEL combine(OUTPUTS, Team team) {
    Slot total = START;
    for (Index split = 0; split < output.splits; split++) {
        Slot partial = partials[split * output.slots + ITEM];
        total = COMBINE(total, partial);
    }
    write_results(dst, ITEM, total, output, norm);
}
