// The serial form. An item keeps a strip of up to STRIP running vectors, and reads memory in its own order.
// GATHERS: the lanes of a vector are `lane_stride` apart. MANY: there are enough vectors to take several at once.

#define PREFETCH 4096  // bytes ahead in a row

#if GATHERS
#define LANE_STRIDE shape.lane_stride
#else
#define LANE_STRIDE 1
#endif

INLINE Terms terms_at(const global Src *p, Shape shape, Norm norm) {
    if (ROWS) prefetch_line((const global char *)p + PREFETCH);
    return terms_of(GATHERS ? gather(p, LANE_STRIDE) : VLOAD(WIDTH, p), norm);
}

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
                Terms terms = terms_at(p, shape, norm);
                chains[j] = COMBINE(chains[j], terms);
            }
        }
        Terms low = COMBINE(chains[0], chains[1]), high = COMBINE(chains[2], chains[3]);
        total = COMBINE(low, high);
    }
    _Pragma("unroll 1") for (; count > 0; count--, p += stride) {
        Terms terms = terms_at(p, shape, norm);
        total = COMBINE(total, terms);
    }
    return total;
}

#if MANY
// `count` steps of WIDTH running vectors at once, and then `tail` elements. No vector may reach beyond src.
INLINE void take_abreast(Terms *totals, const global Src *src, const Index *offsets, Index count, Index tail,
                         Shape shape, Norm norm) {
    Terms own[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) own[j] = totals[j];
    _Pragma("unroll 1") for (; count > 0; count--, src += ROWS ? WIDTH : shape.stride) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            Terms terms = terms_at(src + offsets[j], shape, norm);
            own[j] = COMBINE(own[j], terms);
        }
    }
    if (ROWS && tail) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
            Terms terms = terms_within(terms_at(src + offsets[j], shape, norm), 0, tail);
            own[j] = COMBINE(own[j], terms);
        }
    }
    UNROLL for (int j = 0; j < WIDTH; j++) totals[j] = own[j];
}
#endif

// Neighbouring lanes are combined. They stay in their half of the vector, where they move fastest.
INLINE Terms fold_pairs(Terms a, Terms b) {
    Terms even = (Terms)(a.s02, b.s02, a.s46, b.s46), odd = (Terms)(a.s13, b.s13, a.s57, b.s57);
    return COMBINE(even, odd);
}

// Lane j of the result is all of totals[j].
INLINE Slot fold_each(const Terms *totals) {
    Terms a = fold_pairs(fold_pairs(totals[0], totals[1]), fold_pairs(totals[2], totals[3]));
    Terms b = fold_pairs(fold_pairs(totals[4], totals[5]), fold_pairs(totals[6], totals[7]));
    Terms low = (Terms)(a.lo, b.lo), high = (Terms)(a.hi, b.hi);
    return COMBINE(low, high);
}

BODY reduce_strip(Index split, OUTPUTS, INPUTS) {
    const int per_slot = ROWS ? WIDTH : 1;  // running vectors
    Index first = take_digit(&split, shape.groups) * shape.together;
    int slots = LEAST(shape.together, output.slots - first);
    int count = ROWS ? LEAST(slots * WIDTH, output.line - first * WIDTH) : slots;
    Terms totals[STRIP + WIDTH];
    Index offsets[STRIP];
    for (int n = 0; n < slots * per_slot; n++) totals[n] = START;
    for (int n = 0; n < count;) {
        Index number = first * per_slot + n, offset = kept_offset(number, kept, shape), stride = kept->stride;
        Index left = kept->extent.by - take_digit(&number, kept->extent);
        for (int end = LEAST(n + left, count); n < end; n++, offset += stride) offsets[n] = offset;
    }

    for (Index step = split * shape.share, end = LEAST(step + shape.share, shape.steps); step < end;) {
        Index number = step, from = take_digit(&number, shape.steps_in_run);
        Index taken = LEAST(LEAST(shape.steps_in_run.by - from, end - step), shape.depth);
        Run run = runs[number];
        Index whole = ROWS ? run.length / WIDTH : run.length, vectors = LEAST(taken, whole - from);
        Index start = run.offset + from * shape.stride;
        Index tail = is_within(whole - from, taken) ? run.length % WIDTH : 0;
        int n = 0;
#if MANY
        for (; n + WIDTH <= count; n += WIDTH) {
            long last = (long)offsets[n + WIDTH - 1] + start + (taken - 1) * shape.stride;
            if (last + (WIDTH - 1) * (long)LANE_STRIDE >= shape.size) break;
            take_abreast(totals + n, src + start, offsets + n, vectors, tail, shape, norm);
        }
#endif
        for (; n < count; n++) {
            totals[n] = take_steps(totals[n], src, offsets[n] + start, vectors, shape, norm);
#if ROWS
            if (tail) {
                SrcVector last = vector_near_edge(src, offsets[n] + start + vectors * WIDTH, shape.size);
                Terms terms = terms_within(terms_of(last, norm), 0, tail);
                totals[n] = COMBINE(totals[n], terms);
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
