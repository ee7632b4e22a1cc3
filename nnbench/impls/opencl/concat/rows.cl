// Each row of dst is one segment from each source. Work is divided by dst, so that in a group every store is a
// whole vector, however the segments fall.
//
// For groups, a vector has WIDTH elements, and an item takes VECTORS of them.
// ALL_ALIGNED: every segment is made of whole vectors. SHORT: segments are a few elements long.
#include "convert.cl"

typedef struct {
    Index begin, end;  // columns of dst
    Index start, size;  // of the source, in the buffer
} Segment;
typedef struct {
    Index size, sources;
    Divisor row;
    Index rows_in_stripe;
#if SERIAL
    Index share;  // an item's elements
#else
    Divisor stripe;
    Segment few[FEW];  // the first ones; any that are left over begin at the row's end
#endif
} Shape;
typedef struct { Index row, column; int source; } Place;

#define TENSORS \
    const global Src *restrict pool, global Dst *restrict dst, const global Segment *restrict segments, \
        const global float *restrict scales

INLINE Place place_of(Index at, const global Segment *segments, Shape shape) {
    Place place = {at};
    place.column = take_digit(&place.row, shape.row);
    for (int left = shape.sources; left > 1; left -= left / 2)
        if (segments[place.source + left / 2].begin <= place.column) place.source += left / 2;
    return place;
}

INLINE Place next_segment(Place place, Segment segment, Shape shape) {
    bool last = place.source + 1 == shape.sources;
    Place next = {place.row + last, last ? 0 : segment.end, last ? 0 : place.source + 1};
    return next;
}

INLINE Index in_source(Place place, Segment segment) {
    return place.row * (segment.end - segment.begin) + place.column - segment.begin;
}

#if SERIAL
#include "pieces.cl"

#define WOVEN 8  // vectors at a time

// Each byte is that of `v` which `picks` names, or 0 for a negative pick.
INLINE char16 picked(char16 v, char16 picks) {
#if defined(__SSSE3__) && __has_builtin(__builtin_ia32_pshufb128)
    return __builtin_ia32_pshufb128(v, picks);
#else
    return shuffle(v, as_uchar16(picks)) & (picks >= (char)0);
#endif
}

// Rows of up to 16 bytes are shuffled together, as many as a vector holds. Returns how many of `rows` are done:
// the last are left, since their vectors would reach beyond.
INLINE Index weave(Index first, Index rows, const global Src *pool, global Dst *dst, const global Segment *segments,
                   Shape shape) {
    const int row = shape.row.by * SIZE(SRC), together = 16 / row;
    char16 picks[16];
    for (int s = 0; s < shape.sources; s++) {
        int begin = segments[s].begin * SIZE(SRC), width = segments[s].end * SIZE(SRC) - begin;
        LANES(char, 16) own = {(char16)-1};
        _Pragma("unroll 1") for (int j = 0; j < together * width; j++)
            own.lane[j / width * row + begin + j % width] = j;
        picks[s] = own.all;
    }
    Index done = 0;
    for (; done + WOVEN * together + 16 <= rows; done += WOVEN * together) {
        char16 woven[WOVEN] = {0};
        _Pragma("unroll 1") for (int s = 0; s < shape.sources; s++) {
            long width = segments[s].end - segments[s].begin;
            const global Src *from = pool + segments[s].start + (first + done) * width;
            UNROLL for (int v = 0; v < WOVEN; v++, from += together * width)
                woven[v] |= picked(VLOAD(16, (const global char *)from), picks[s]);
        }
        global char *to = (global char *)(dst + (first + done) * shape.row.by);
        UNROLL for (int v = 0; v < WOVEN; v++, to += together * row) VSTORE(16, woven[v], to);
    }
    return done;
}

// A stripe of rows stays in the cache while one source after another fills it.
BODY copy_range(Index at, TENSORS, Shape shape) {
    const Index row = shape.row.by, end = LEAST(at + shape.share, shape.size);
    while (at < end) {
        Place place = place_of(at, segments, shape);
        Index rows = place.column ? 1 : MOST(1, (end - at) / row);
        if (PLAIN && row * SIZE(SRC) <= 16 && rows > 16 * (WOVEN + 1)) {
            at += row * weave(place.row, rows, pool, dst, segments, shape);
            continue;
        }
        rows = LEAST(rows, shape.rows_in_stripe);
        do {
            Segment segment = segments[place.source];
            Index width = LEAST(segment.end - place.column, end - at);
            copy_pieces(pool + segment.start + in_source(place, segment), dst + at, scales[place.source], width, rows,
                        width, row);
            at += width;
            place = next_segment(place, segment, shape);
        } while (place.source && at < end);
        at += (rows - 1) * row;
    }
}

KERNEL copy_rows(TENSORS, Shape shape) { copy_range(ITEM * shape.share, pool, dst, segments, scales, shape); }

#elif SHORT

// Segments that are much shorter than a vector are gathered by the element. A stripe is whole rows and whole
// vectors, so an item finds its lanes' sources once, and takes the same vector of VECTORS stripes.
KERNEL copy_rows(TENSORS, Shape shape) {
    Index chunk = ITEM, first = take_digit(&chunk, shape.stripe) * WIDTH, stripe = shape.stripe.by * WIDTH;
    first += chunk * VECTORS * stripe;
    Offset from[WIDTH], step[WIDTH];
    LANES(float, WIDTH) scale;
    UNROLL for (int j = 0; j < WIDTH; j++) {
        Place place = place_of(first + j, segments, shape);
        Segment segment = segments[place.source];
        from[j] = segment.start + in_source(place, segment);
        step[j] = shape.rows_in_stripe * (segment.end - segment.begin);
        scale.lane[j] = scales[place.source];
    }
    if (first + (VECTORS - 1) * stripe + WIDTH > shape.size) {
        _Pragma("unroll 1") for (int v = 0; v < VECTORS; v++, first += stripe) {
            UNROLL for (int j = 0; j < WIDTH; j++)
                if (first + j < shape.size) dst[first + j] = CONVERTED(1, pool[from[j] + v * step[j]], scale.lane[j]);
        }
        return;
    }
    LANES(STORED(SRC), WIDTH) loaded[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        UNROLL for (int j = 0; j < WIDTH; j++) loaded[v].lane[j] = pool[from[j] + v * step[j]];
    }
    UNROLL for (int v = 0; v < VECTORS; v++)
        PUT_VECTOR(DST, WIDTH, CONVERTED(WIDTH, loaded[v].all, scale.all), dst + (Offset)(first + v * stripe));
}

#else

#define SRC_WORDS (WIDTH * SIZE(SRC) / 4)
#define DST_WORDS (WIDTH * SIZE(DST) / 4)

// A vector from any address, as 32-bit words. `shift` bits of the first word lie before it.
typedef struct { uint word[SRC_WORDS + 1]; uint shift; } Window;
typedef union { SrcVector all; uint word[SRC_WORDS]; } SrcWords;
typedef union { DstVector all; uint word[DST_WORDS]; } DstWords;

INLINE Window load_window(const global Src *pool, Segment segment, Index at) {
    const global Src *src = pool + segment.start;
    const int per_word = 4 / SIZE(SRC);
    Window window = {{0}};
    if (!ALL_ALIGNED && at >= 0 && at + WIDTH + per_word <= segment.size) {
        const global uint *words = (const global uint *)(src + (at & -per_word));
        UNROLL for (int j = 0; j < SRC_WORDS + (per_word > 1); j++) window.word[j] = words[j];
        window.shift = (at & (per_word - 1)) * 8 * SIZE(SRC);
    } else {
        SrcWords v = {ALL_ALIGNED ? VECTOR_AT(src + at) : gather_at_edge(src, at, 1, segment.size)};
        UNROLL for (int j = 0; j < SRC_WORDS; j++) window.word[j] = v.word[j];
    }
    return window;
}

INLINE DstWords converted(Window window, float scale) {
    SrcWords v;
    UNROLL for (int j = 0; j < SRC_WORDS; j++)
        v.word[j] = ((ulong)window.word[j + 1] << 32 | window.word[j]) >> window.shift;
    DstWords result = {CONVERTED(WIDTH, v.all, scale)};
    return result;
}

// `kept` with the lanes of `later` from number `first` on.
INLINE DstWords blend(DstWords kept, DstWords later, int first) {
    UNROLL for (int j = 0; j < DST_WORDS; j++) {
        uint mask = 0xfffffffful << clamp(8 * SIZE(DST) * first - 32 * j, 0, 32);
        kept.word[j] = later.word[j] & mask | kept.word[j] & ~mask;
    }
    return kept;
}

// A few segments come with the arguments, which spares the first groups a wait for the table.
INLINE Segment locate(Index at, Place *place, const global Segment *segments, Shape shape) {
    if (shape.sources > FEW) return segments[(*place = place_of(at, segments, shape)).source];
    Segment segment = shape.few[0];
    Index column = take_digit(&at, shape.row);
    *place = (Place){at, column, 0};
    UNROLL for (int s = 1; s < FEW; s++)
        if (shape.few[s].begin <= column) segment = shape.few[s], place->source = s;
    return segment;
}

// All of an item's vectors are requested before the first is used. Where a vector crosses into further
// segments, each is loaded so that its lanes line up, mostly from the cache, and blended in.
KERNEL copy_rows(TENSORS, Shape shape) {
    Index first = ((Index)get_group_id(0) * (GROUP * VECTORS) + (Index)get_local_id(0)) * WIDTH;
    if (first >= shape.size) return;
    Place places[VECTORS];
    Window windows[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        Index at = first + v * GROUP * WIDTH;
        Segment segment = locate(at < shape.size ? at : first, places + v, segments, shape);
        windows[v] = load_window(pool, segment, in_source(places[v], segment));
    }
    UNROLL for (int v = 0; v < VECTORS; v++) {
        Index at = first + v * GROUP * WIDTH;
        if (at >= shape.size) return;
        Place place = places[v];
        DstWords result = converted(windows[v], scales[place.source]);
        int count = ALL_ALIGNED ? WIDTH : LEAST(shape.size - at, WIDTH);
#if !ALL_ALIGNED
        Segment segment = segments[place.source];
        for (Index done = segment.end - place.column; done < count; done += segment.end - segment.begin) {
            place = next_segment(place, segment, shape);
            segment = segments[place.source];
            Window window = load_window(pool, segment, in_source(place, segment) - done);
            result = blend(result, converted(window, scales[place.source]), done);
        }
#endif
        PUT_LANES(DST, WIDTH, result.all, dst + at, count);
    }
}

#endif
