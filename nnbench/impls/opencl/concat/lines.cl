// Concat between any layouts, as a tiled transpose.
//
// The host lists lines. A line is a sequence of elements with a constant stride in its source and in dst. A group
// takes a tile of SPAN elements from each of LINES neighbouring lines. Each side of the copy is then contiguous
// either along the lines or across them, and is read or written in that direction.
//
// The group form passes the tile through local memory, so that both its loads and its stores coalesce. The serial
// form transposes blocks of WIDTH by WIDTH elements in registers.
#define WIDTH 8
#include "convert.cl"

typedef struct {
    Index src;  // the offset of the first element; -1 for a line of padding, which becomes zero
    Index stride;  // in the source
    Index batch_stride;  // in the source
    Index dst;  // the offset of the first element
} Line;
typedef struct {
    Index lines;
    Index length;  // of each line
    Index dst_stride;
    Index dst_batch_stride;
    Divisor tiles_across;
    Divisor tiles_along;
} Shape;
typedef struct {
    const global Line *lines;
    const global float *scales;  // one for each line
    Index batch;
    Index first;  // element of each line
    int count;  // of lines
    int length;
} Tile;

#define TENSORS \
    const global Src *restrict src, global Dst *restrict dst, const global Line *restrict lines, \
        const global float *restrict scales

INLINE Tile tile_of_group(const global Line *lines, const global float *scales, Shape shape) {
    Index batch = get_group_id(0);
    Index line = div_mod(&batch, shape.tiles_across) * LINES;
    Index first = div_mod(&batch, shape.tiles_along) * SPAN;
    Tile tile = {lines + line, scales + line, batch, first, MIN_OF(shape.lines - line, LINES),
                 MIN_OF(shape.length - first, SPAN)};
    return tile;
}

// Returns a line with the offsets of its first element in the tile. Lines beyond the tile repeat its last one.
INLINE Line line_of(Tile tile, int number, Shape shape) {
    union { VECTOR(INDEX, 4) fields; Line line; } entry;  // which makes it one load
    entry.fields = ((const global VECTOR(INDEX, 4) *)tile.lines)[MIN_OF(number, tile.count - 1)];
    Line line = entry.line;
    line.src += tile.batch * line.batch_stride + tile.first * line.stride;
    line.dst += tile.batch * shape.dst_batch_stride + tile.first * shape.dst_stride;
    return line;
}

#if SERIAL
#include "pieces.cl"

typedef struct { DstVector row[WIDTH]; } Block;

// Three perfect shuffles of the rows transpose a block of 8 by 8.
INLINE Block transposed(Block block) {
    UNROLL for (int size = 1; size < WIDTH; size *= 2) {
        Block next;
        UNROLL for (int j = 0; j < WIDTH / 2; j++) {
            DstVector a = block.row[j];
            DstVector b = block.row[j + WIDTH / 2];
            next.row[2 * j] = (DstVector)(a.s0, b.s0, a.s1, b.s1, a.s2, b.s2, a.s3, b.s3);
            next.row[2 * j + 1] = (DstVector)(a.s4, b.s4, a.s5, b.s5, a.s6, b.s6, a.s7, b.s7);
        }
        block = next;
    }
    return block;
}

// Copies WIDTH lines from number `first` on. They are contiguous along themselves on one side, and across on the other.
INLINE void transpose_lines(const global Src *src, global Dst *dst, Tile tile, int first, Shape shape) {
    Line lines[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++)
        lines[j] = line_of(tile, first + j, shape);
    const global float *scales = tile.scales + first;
    const long src_stride = lines->stride;
    const long dst_stride = shape.dst_stride;
    for (int next = 0; next < tile.length; next += WIDTH) {
        long at = MIN_OF(next, tile.length - WIDTH);  // the last block overlaps the one before it
        Block block;
        if (src_stride == 1) {
            UNROLL for (int j = 0; j < WIDTH; j++)
                block.row[j] = CONVERTED(WIDTH, VLOAD(WIDTH, src + lines[j].src + at), scales[j]);
            block = transposed(block);
            UNROLL for (int j = 0; j < WIDTH; j++)
                VSTORE(WIDTH, block.row[j], dst + lines->dst + (at + j) * dst_stride);
        } else {
            UNROLL for (int j = 0; j < WIDTH; j++)
                block.row[j] = CONVERTED(WIDTH, VLOAD(WIDTH, src + lines->src + (at + j) * src_stride), *scales);
            block = transposed(block);
            UNROLL for (int j = 0; j < WIDTH; j++)
                VSTORE(WIDTH, block.row[j], dst + lines[j].dst + at);
        }
    }
}

// INTERLEAVED_COUNTS has a bit for each number of lines for which the next function is compiled.
#define FEW_LINES 4
#define IS_FEW(count) ((count) <= FEW_LINES && (INTERLEAVED_COUNTS >> (count) & 1))

// Copies a few lines that are interleaved without gaps in one of the two tensors, as the channels of an RGB image are.
// With a constant `count`, the compiler turns these loops into shuffles.
INLINE void interleave_lines(const global Src *restrict src, global Dst *restrict dst, Tile tile, int first, int count,
                             Shape shape) {
    Line lines[FEW_LINES];
    float scales[FEW_LINES];
    UNROLL for (int j = 0; j < FEW_LINES; j++) {
        lines[j] = line_of(tile, first + j, shape);
        scales[j] = tile.scales[first + MIN_OF(j, count - 1)];
    }
    if (lines->stride == 1) {
        for (long at = 0; at < tile.length; at++) {
            UNROLL for (int j = 0; j < FEW_LINES; j++) {
                if (j < count) dst[lines->dst + at * count + j] = CONVERTED(1, src[lines[j].src + at], scales[j]);
            }
        }
    } else {
        for (long at = 0; at < tile.length; at++) {
            UNROLL for (int j = 0; j < FEW_LINES; j++) {
                if (j < count) dst[lines[j].dst + at] = CONVERTED(1, src[lines->src + at * count + j], scales[j]);
            }
        }
    }
}

// Counts the lines from number `first` on that are adjacent in memory, on each side where they are strided.
INLINE int count_adjacent(Tile tile, int first, Shape shape) {
    const global Line *lines = tile.lines + first;
    int count = 1;
    while (first + count < tile.count && lines[count].stride == lines->stride &&
           (lines->stride == 1 || lines[count].src == (lines->src < 0 ? -1 : lines->src + count)) &&
           (shape.dst_stride == 1 || lines[count].dst == lines->dst + count))
        count++;
    return count;
}

BODY copy_tile(const global Src *src, const global Src *zeros, global Dst *dst, Tile tile, Shape shape) {
    int count;
    for (int first = 0; first < tile.count; first += count) {
        count = count_adjacent(tile, first, shape);
        Line line = line_of(tile, first, shape);
        bool src_along = line.stride == 1;
        bool dst_along = shape.dst_stride == 1;
        if (!src_along && !dst_along) {
            // Both sides are contiguous across the lines.
            const global Src *from = line.src < 0 ? zeros : src + line.src;
            copy_pieces(from, dst + line.dst, tile.scales[first], count, tile.length, line.stride, shape.dst_stride);
        } else if (src_along != dst_along && line.src >= 0 && count >= WIDTH && tile.length >= WIDTH) {
            for (int next = 0; next < count; next += WIDTH)
                transpose_lines(src, dst, tile, first + MIN_OF(next, count - WIDTH), shape);
        } else if (src_along != dst_along && count == (src_along ? shape.dst_stride : line.stride) && IS_FEW(count)) {
            UNROLL for (int few = 2; few <= FEW_LINES; few++) {
                if (IS_FEW(few) && count == few) interleave_lines(src, dst, tile, first, few, shape);
            }
        } else {
            // Each line is one piece if both sides are contiguous along it. Else it goes element by element.
            int width = src_along && dst_along ? tile.length : 1;
            for (int number = first; number < first + count; number++) {
                line = line_of(tile, number, shape);
                copy_pieces(line.src < 0 ? zeros : src + line.src, dst + line.dst, tile.scales[number], width,
                            tile.length / width, line.stride, shape.dst_stride);
            }
        }
    }
}

// `zeros` has LINES elements.
KERNEL copy_lines(TENSORS, Shape shape, const global Src *zeros) {
    copy_tile(src, zeros, dst, tile_of_group(lines, scales, shape), shape);
}

#else

#define BANK_BYTES 4
#define PITCH (SPAN + MAX_OF(BANK_BYTES / SIZE(DST), 1))  // a bank more, so that accesses across lines do not conflict
#define ELEMENTS_PER_ITEM (LINES * SPAN / GROUP)
// With WORDS, short elements move along the lines as whole, aligned words, which a fragment counts as one element.
#define PACK (WORDS ? BANK_BYTES / SIZE(DST) : 1)
#define WORD_AT(space, p) (*(space uint *)(p))

// This loop unrolls before its count is known, which keeps the arrays that it indexes in registers.
#define FOR_FIRST(i, count) UNROLL for (int i = 0; i < ELEMENTS_PER_ITEM; i++) if (i < (count))

// The part of the tile that one item moves: some evenly spaced elements in each of some evenly spaced lines.
typedef struct {
    int lines, first_line, line_step;
    int elements, first_element, element_step;
} Fragment;

// Neighbouring items take neighbouring elements of a line.
INLINE Fragment fragment_along(void) {
    const int items_per_line = MAX_OF(WARP, GROUP / LINES);
    const int id = get_local_id(0);
    Fragment fragment = {LINES * items_per_line / GROUP, id / items_per_line, GROUP / items_per_line,
                         SPAN / (items_per_line * PACK), id % items_per_line * PACK, items_per_line * PACK};
    return fragment;
}

// Neighbouring items take neighbouring lines.
INLINE Fragment fragment_across(void) {
    const int id = get_local_id(0);
    Fragment fragment = {1, id % LINES, 0,
                         ELEMENTS_PER_ITEM, id / LINES, GROUP / LINES};
    return fragment;
}

// Loads either the lines whose source is `contiguous`, or the others. All loads are in flight before the first is used.
// A `full` tile, which is the usual kind, needs no test for each element.
INLINE void load_lines(const global Src *src, local Dst *staged, Tile tile, Shape shape, bool contiguous, bool full) {
    const Fragment own = contiguous ? fragment_along() : fragment_across();
    Src values[ELEMENTS_PER_ITEM];
    uint words[ELEMENTS_PER_ITEM];
    uint loaded_lines = 0;  // a bit for each
    FOR_FIRST(n, own.lines) {
        int number = own.first_line + n * own.line_step;
        Line line = line_of(tile, number, shape);
        if ((line.stride == 1) != contiguous || number >= tile.count) continue;
        loaded_lines |= 1 << n;
        FOR_FIRST(j, own.elements) {
            values[n * own.elements + j] = 0;
            words[n * own.elements + j] = 0;
        }
        if (line.src < 0) continue;
        const global Src *from = src + (Offset)(line.src + own.first_element * line.stride);
        Offset step = own.element_step * (contiguous ? 1 : line.stride);
        FOR_FIRST(j, own.elements) {
            if (!full && j * own.element_step >= tile.length - own.first_element) continue;
            if (WORDS && contiguous)
                words[n * own.elements + j] = WORD_AT(global, from + j * own.element_step);
            else
                values[n * own.elements + j] = from[j * (size_t)step];
        }
    }
    FOR_FIRST(n, own.lines) {
        int number = own.first_line + n * own.line_step;
        if (!(loaded_lines >> n & 1)) continue;
        float scale = tile.scales[number];
        FOR_FIRST(j, own.elements) {
            local Dst *to = staged + number * PITCH + own.first_element + j * own.element_step;
            if (WORDS && contiguous)
                WORD_AT(local, to) = words[n * own.elements + j];
            else
                *to = CONVERTED(1, values[n * own.elements + j], scale);
        }
    }
}

INLINE void store_lines(global Dst *dst, const local Dst *staged, Tile tile, Shape shape, bool contiguous, bool full) {
    const Fragment own = contiguous ? fragment_along() : fragment_across();
    Offset stride = contiguous ? 1 : shape.dst_stride;
    Offset step = own.element_step * stride;
    FOR_FIRST(n, own.lines) {
        int number = own.first_line + n * own.line_step;
        if (number >= tile.count) return;
        global Dst *to = dst + (line_of(tile, number, shape).dst + own.first_element * stride);
        FOR_FIRST(j, own.elements) {
            const local Dst *from = staged + number * PITCH + own.first_element + j * own.element_step;
            Dst value = *from;
            uint word = WORDS && contiguous ? WORD_AT(local, from) : 0;
            if (!full && j * own.element_step >= tile.length - own.first_element) continue;
            if (WORDS && contiguous)
                WORD_AT(global, to + j * own.element_step) = word;
            else
                to[j * (size_t)step] = value;
        }
    }
}

// Compiles the function twice: for a full tile, and for one at the end of the lines.
#define FOR_FULL_OR_NOT(function, buffer, contiguous) \
    (tile.length == SPAN ? function(buffer, staged, tile, shape, contiguous, true) \
                         : function(buffer, staged, tile, shape, contiguous, false))

// SRC_ALONG, SRC_ACROSS: some line is contiguous in its source; some line is not. DST_ALONG: all are so in dst.
KERNEL copy_lines(TENSORS, Shape shape) {
    local Dst staged[LINES * PITCH] __attribute__((aligned(MAX_OF(BANK_BYTES, SIZE(DST)))));
    Tile tile = tile_of_group(lines, scales, shape);
    tile.first += await_earlier_launch();
    if (SRC_ALONG) FOR_FULL_OR_NOT(load_lines, src, true);
    if (SRC_ACROSS) FOR_FULL_OR_NOT(load_lines, src, false);
    let_next_launch_start();
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_FULL_OR_NOT(store_lines, dst, DST_ALONG);
}

#endif
