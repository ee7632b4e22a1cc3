// Concat where all layouts agree. dst is then a matrix, each of whose rows is one segment from each source:
//
//     segments   | source 0    | source 1  | source 2        | source 0    | ...
//     vectors    |       |       |       |       |       |       |       |
//
// The work is divided by dst, so in the group form every store is a whole aligned vector, however the segments fall.
// The sources all lie in one buffer, the pool, so any number of them takes one launch.
// After the last segment, the table lists the first one of the next row, as if the row went on.
//
//   WIDTH, VECTORS  in the group form, an item writes VECTORS vectors of WIDTH elements
//   SOURCES         their number if they are few, and else 0
//   CROSSINGS       how many ends of segments may lie within a vector: 0, 1, or 2 for more
//   SHORT_SEGMENTS  segments are only a few elements long
#include "convert.cl"

typedef struct {
    Index begin, end;  // columns of dst
    Index start;  // of the source, in the pool
} Segment;
typedef struct {
    Index size;  // elements in dst
    Index sources;
    Divisor row;  // its length
    Index rows_in_stripe;
#if SERIAL
    Index elements_per_item;
#else
    Divisor vectors_in_stripe;
    Segment segments[SOURCES + 1];  // as in the table, which a few sources are spared the wait for
#endif
} Shape;
typedef struct {
    Index row, column;  // in dst
    int source;
} Position;

#define TENSORS \
    const global Src *restrict pool, global Dst *restrict dst, const global Segment *restrict segments, \
        const global float *restrict scales

// Finds the source of dst's element `at`.
INLINE Position position_of(Index at, const global Segment *segments, Shape shape) {
    Position position = {at};
    position.column = div_mod(&position.row, shape.row);
#if SOURCES
    UNROLL for (int s = 1; s < SOURCES; s++) {
        if (shape.segments[s].begin <= position.column) position.source = s;
    }
#else
    for (int left = shape.sources; left > 1; left -= left / 2) {
        if (segments[position.source + left / 2].begin <= position.column) position.source += left / 2;
    }
#endif
    return position;
}

INLINE Position next_segment(Position position, Segment segment, Shape shape) {
    bool ends_row = position.source + 1 == shape.sources;
    Position next = {position.row + (ends_row ? 1 : 0), ends_row ? 0 : segment.end, ends_row ? 0 : position.source + 1};
    return next;
}

INLINE Index offset_in_pool(Position position, Segment segment) {
    return segment.start + position.row * (segment.end - segment.begin) + position.column - segment.begin;
}

#if !SERIAL
// Returns the segment of a position, or with `ahead` at 1 the next one.
INLINE Segment segment_at(Position position, int ahead, const global Segment *segments, Shape shape) {
    if (!SOURCES) return segments[position.source + ahead];
    Segment segment = shape.segments[SOURCES ? ahead : 0];
    UNROLL for (int s = 1; s < SOURCES; s++) {
        if (shape.segments[s].begin <= position.column) segment = shape.segments[s + ahead];
    }
    return segment;
}
#endif

#if SERIAL
#include "pieces.cl"

#define SHUFFLE_BYTES 16
#define SHUFFLES_AT_ONCE 8  // vectors of dst that are built together

// Each byte of the result is the byte of `v` that `indices` names, or 0 where the index is negative.
INLINE char16 shuffle_bytes(char16 v, char16 indices) {
#if defined(__SSSE3__) && __has_builtin(__builtin_ia32_pshufb128)
    return __builtin_ia32_pshufb128(v, indices);
#else
    return shuffle(v, as_uchar16(indices)) & (indices >= (char)0);
#endif
}

// Interleaves rows of up to SHUFFLE_BYTES, with one shuffle for each source and each vector of dst.
// Returns how many of the rows are done. The last ones are left, since their vectors would reach beyond them.
INLINE Index interleave(Index first, Index rows, const global Src *pool, global Dst *dst,
                        const global Segment *segments, Shape shape) {
    const int row_bytes = shape.row.value * SIZE(SRC);
    const int rows_in_vector = SHUFFLE_BYTES / row_bytes;
    char16 indices[SHUFFLE_BYTES];  // for each source, of which each has at least a byte in the row
    for (int s = 0; s < shape.sources; s++) {
        int begin = segments[s].begin * SIZE(SRC);
        int width = segments[s].end * SIZE(SRC) - begin;
        LANES(char, 16) own = {(char16)-1};
        NO_UNROLL for (int j = 0; j < rows_in_vector * width; j++)
            own.lane[j / width * row_bytes + begin + j % width] = j;
        indices[s] = own.all;
    }
    Index done = 0;
    for (; done + SHUFFLES_AT_ONCE * rows_in_vector + SHUFFLE_BYTES <= rows;
         done += SHUFFLES_AT_ONCE * rows_in_vector) {
        char16 merged[SHUFFLES_AT_ONCE] = {0};
        NO_UNROLL for (int s = 0; s < shape.sources; s++) {
            long width = segments[s].end - segments[s].begin;
            const global Src *from = pool + segments[s].start + (first + done) * width;
            UNROLL for (int v = 0; v < SHUFFLES_AT_ONCE; v++, from += rows_in_vector * width)
                merged[v] |= shuffle_bytes(VLOAD(16, (const global char *)from), indices[s]);
        }
        global char *to = (global char *)(dst + (first + done) * shape.row.value);
        UNROLL for (int v = 0; v < SHUFFLES_AT_ONCE; v++, to += rows_in_vector * row_bytes)
            VSTORE(16, merged[v], to);
    }
    return done;
}

// Writes dst from the element `at` on. A stripe of rows stays in the cache while one source after another fills it.
BODY copy_range(Index at, TENSORS, Shape shape) {
    const Index row = shape.row.value;
    const Index end = MIN_OF(at + shape.elements_per_item, shape.size);
    while (at < end) {
        Position position = position_of(at, segments, shape);
        Index rows = position.column ? 1 : MAX_OF(1, (end - at) / row);
        if (BIT_COPY && row * SIZE(SRC) <= SHUFFLE_BYTES && rows > SHUFFLE_BYTES * (SHUFFLES_AT_ONCE + 1)) {
            at += row * interleave(position.row, rows, pool, dst, segments, shape);
            continue;
        }
        rows = MIN_OF(rows, shape.rows_in_stripe);
        do {
            Segment segment = segments[position.source];
            Index width = MIN_OF(segment.end - position.column, end - at);
            const global Src *from = pool + offset_in_pool(position, segment);
            copy_pieces(from, dst + at, scales[position.source], width, rows, width, row);
            at += width;
            position = next_segment(position, segment, shape);
        } while (position.source && at < end);
        at += (rows - 1) * row;
    }
}

KERNEL copy_rows(TENSORS, Shape shape) {
    copy_range(GLOBAL_ID * shape.elements_per_item, pool, dst, segments, scales, shape);
}

#elif SHORT_SEGMENTS

// Segments that are much shorter than a vector are gathered element by element. A stripe is both whole rows and whole
// vectors, so an item looks up the sources of its lanes once, and then writes the same vector of VECTORS stripes.
KERNEL copy_rows(TENSORS, Shape shape) {
    Index chunk = GLOBAL_ID;
    Index first = div_mod(&chunk, shape.vectors_in_stripe) * WIDTH;
    Index stripe = shape.vectors_in_stripe.value * WIDTH;
    first += chunk * VECTORS * stripe;

    // Find each lane's element in the pool, and how far it moves from stripe to stripe.
    Offset from[WIDTH];
    Offset stride[WIDTH];
    LANES(float, WIDTH) scale;
    UNROLL for (int j = 0; j < WIDTH; j++) {
        Position position = position_of(first + j, segments, shape);
        Segment segment = segment_at(position, 0, segments, shape);
        from[j] = offset_in_pool(position, segment);
        stride[j] = shape.rows_in_stripe * (segment.end - segment.begin);
        scale.lane[j] = scales[position.source];
    }

    pool += await_earlier_launch();

    // At the end of dst, test each element.
    LANES(STORED(SRC), WIDTH) loaded[VECTORS];
    if (first + (VECTORS - 1) * stripe + WIDTH > shape.size) {
        UNROLL for (int v = 0; v < VECTORS; v++) {
            UNROLL for (int j = 0; j < WIDTH; j++)
                loaded[v].lane[j] = pool[first + v * stripe + j < shape.size ? from[j] + v * stride[j] : 0];
        }
        UNROLL for (int v = 0; v < VECTORS; v++, first += stripe) {
            UNROLL for (int j = 0; j < WIDTH; j++) {
                if (first + j < shape.size) dst[first + j] = CONVERTED(1, loaded[v].lane[j], scale.lane[j]);
            }
        }
        return;
    }

    UNROLL for (int v = 0; v < VECTORS; v++) {
        UNROLL for (int j = 0; j < WIDTH; j++)
            loaded[v].lane[j] = pool[from[j] + v * stride[j]];
    }
    let_next_launch_start();
    UNROLL for (int v = 0; v < VECTORS; v++)
        STORE_VECTOR(DST, WIDTH, CONVERTED(WIDTH, loaded[v].all, scale.all), dst + (Offset)(first + v * stripe));
}

#else

#define WORD_BYTES 4
#define SRC_WORDS (WIDTH * SIZE(SRC) / WORD_BYTES)
#define DST_WORDS (WIDTH * SIZE(DST) / WORD_BYTES)

// A vector at any address, as the aligned words that cover it. `shift` bits of the first word lie before it.
typedef struct {
    uint word[SRC_WORDS + 1];
    uint shift;
} Unaligned;
typedef union { SrcVector all; uint word[SRC_WORDS]; } SrcWords;
typedef union { DstVector all; uint word[DST_WORDS]; } DstWords;

// The words may reach into the pool's margins around a source. Such lanes are never stored.
INLINE Unaligned load_unaligned(const global Src *pool, Offset at) {
    const int per_word = MAX_OF(WORD_BYTES / SIZE(SRC), 1);
    const int words_each = MAX_OF(SIZE(SRC) / WORD_BYTES, 1);
    Unaligned loaded = {{0}};
    if (CROSSINGS) {
        const global uint *words = (const global uint *)pool + (size_t)(at / per_word) * words_each;
        UNROLL for (int j = 0; j < (per_word > 1 ? SRC_WORDS + 1 : SRC_WORDS); j++)
            loaded.word[j] = words[j];
        loaded.shift = at % per_word * CHAR_BIT * SIZE(SRC);
    } else {
        SrcWords v = {LOAD_VECTOR(pool + at)};
        UNROLL for (int j = 0; j < SRC_WORDS; j++)
            loaded.word[j] = v.word[j];
    }
    return loaded;
}

// Aligns the vector with funnel shifts, and converts it.
INLINE DstWords align_and_convert(Unaligned loaded, float scale) {
    SrcWords v;
    UNROLL for (int j = 0; j < SRC_WORDS; j++)
        v.word[j] = ((ulong)loaded.word[j + 1] << WORD_BITS | loaded.word[j]) >> loaded.shift;
    DstWords result = {CONVERTED(WIDTH, v.all, scale)};
    return result;
}

// Returns `earlier`, with the lanes of `later` from number `first` on.
INLINE DstWords blend(DstWords earlier, DstWords later, int first) {
    UNROLL for (int j = 0; j < DST_WORDS; j++) {
        uint mask = bits_from(CHAR_BIT * SIZE(DST) * first, j);
        earlier.word[j] = later.word[j] & mask | earlier.word[j] & ~mask;
    }
    return earlier;
}

// All of an item's loads are in flight before the first is used. Where a vector crosses into the next segment, that is
// loaded too, so that its lanes line up, and is blended in.
KERNEL copy_rows(TENSORS, Shape shape) {
    Index first = ((Index)get_group_id(0) * (GROUP * VECTORS) + (Index)get_local_id(0)) * WIDTH;
    if (first >= shape.size) return;
    pool += await_earlier_launch();

    Position positions[VECTORS];
    Index own_lanes[VECTORS];  // that the vector's first segment gives
    Unaligned loaded[VECTORS];
    Unaligned following[VECTORS] = {{{0}}};
    UNROLL for (int v = 0; v < VECTORS; v++) {
        Index at = first + v * GROUP * WIDTH;
        Position position = position_of(at < shape.size ? at : first, segments, shape);
        Segment own = segment_at(position, 0, segments, shape);
        Segment next = segment_at(position, 1, segments, shape);
        positions[v] = position;
        own_lanes[v] = CROSSINGS ? own.end - position.column : WIDTH;
        loaded[v] = load_unaligned(pool, offset_in_pool(position, own));
        if (own_lanes[v] < WIDTH) following[v] = load_unaligned(pool, offset_in_pool(position, next));
    }
    let_next_launch_start();

    UNROLL for (int v = 0; v < VECTORS; v++) {
        Index at = first + v * GROUP * WIDTH;
        if (at >= shape.size) return;
        Position position = positions[v];
        DstWords result = align_and_convert(loaded[v], scales[position.source]);
        if (own_lanes[v] < WIDTH)
            result = blend(result, align_and_convert(following[v], scales[position.source + 1]), own_lanes[v]);
        int lanes = CROSSINGS ? MIN_OF(shape.size - at, WIDTH) : WIDTH;
#if CROSSINGS > 1  // the further segments come one by one, mostly from the cache
        if (own_lanes[v] < lanes) {
            position = next_segment(position, segments[position.source], shape);
            Segment segment = segments[position.source];
            Index done = own_lanes[v] + segment.end - segment.begin;
            for (; done < lanes; done += segment.end - segment.begin) {
                position = next_segment(position, segment, shape);
                segment = segments[position.source];
                Unaligned more = load_unaligned(pool, offset_in_pool(position, segment) - done);
                result = blend(result, align_and_convert(more, scales[position.source]), done);
            }
        }
#endif
        STORE_LANES(DST, WIDTH, result.all, dst + at, lanes);
    }
}

#endif
