// Copies lines, each with its own addresses and source stride. A group takes a tile: SPAN elements of each of
// LINES neighbouring lines. Each side is then contiguous either along the lines or across them.
//
// Knobs: GROUP, LINES, SPAN.
#define WIDTH 8
#include "convert.cl"

typedef struct { Index src, step, batch_step, dst; } Line;  // src is -1 for padding, which becomes zero
typedef struct { Index lines, length, dst_step, dst_batch_step; Divisor across, spans; } Shape;
typedef struct {
    const global Line *lines;
    const global float *scales;
    Index batch, first;
    int count, length;
} Tile;

#define TENSORS \
    const global Src *restrict src, global Dst *restrict dst, const global Line *restrict lines, \
        const global float *restrict scales

INLINE Tile tile_of_group(const global Line *lines, const global float *scales, Shape shape) {
    Index batch = get_group_id(0);
    Index line = take_digit(&batch, shape.across) * LINES, first = take_digit(&batch, shape.spans) * SPAN;
    Tile tile = {lines + line, scales + line, batch, first, LEAST(shape.lines - line, LINES),
                 LEAST(shape.length - first, SPAN)};
    return tile;
}

// With the addresses of its first element in the tile. Lines beyond the tile repeat its last.
INLINE Line line_of(Tile tile, int number, Shape shape) {
    union { VECTOR(INDEX, 4) fields; Line line; } entry;
    entry.fields = ((const global VECTOR(INDEX, 4) *)tile.lines)[LEAST(number, tile.count - 1)];
    Line line = entry.line;
    line.src += tile.batch * line.batch_step + tile.first * line.step;
    line.dst += tile.batch * shape.dst_batch_step + tile.first * shape.dst_step;
    return line;
}

#if SERIAL
#include "pieces.cl"

typedef struct { DstVector row[WIDTH]; } Block;

INLINE Block transposed(Block block) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        Block next;
        UNROLL for (int j = 0; j < WIDTH / 2; j++) {
            DstVector a = block.row[j], b = block.row[j + WIDTH / 2];
            next.row[2 * j] = (DstVector)(a.s0, b.s0, a.s1, b.s1, a.s2, b.s2, a.s3, b.s3);
            next.row[2 * j + 1] = (DstVector)(a.s4, b.s4, a.s5, b.s5, a.s6, b.s6, a.s7, b.s7);
        }
        block = next;
    }
    return block;
}

// WIDTH lines from number `first` on, which are contiguous along themselves on one side and across on the other.
INLINE void transpose_lines(const global Src *src, global Dst *dst, Tile tile, int first, Shape shape) {
    Line lines[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) lines[j] = line_of(tile, first + j, shape);
    const global float *scales = tile.scales + first;
    const long step = lines->step, dst_step = shape.dst_step;
    for (int next = 0; next < tile.length; next += WIDTH) {
        long at = LEAST(next, tile.length - WIDTH);
        Block block;
        if (step == 1) {
            UNROLL for (int j = 0; j < WIDTH; j++)
                block.row[j] = CONVERTED(WIDTH, VLOAD(WIDTH, src + lines[j].src + at), scales[j]);
            block = transposed(block);
            UNROLL for (int j = 0; j < WIDTH; j++) VSTORE(WIDTH, block.row[j], dst + lines->dst + (at + j) * dst_step);
        } else {
            UNROLL for (int j = 0; j < WIDTH; j++)
                block.row[j] = CONVERTED(WIDTH, VLOAD(WIDTH, src + lines->src + (at + j) * step), *scales);
            block = transposed(block);
            UNROLL for (int j = 0; j < WIDTH; j++) VSTORE(WIDTH, block.row[j], dst + lines[j].dst + at);
        }
    }
}

// How many lines from number `first` on lie side by side, wherever they are not contiguous along themselves.
INLINE int count_abreast(Tile tile, int first, Shape shape) {
    const global Line *lines = tile.lines + first;
    int count = 1;
    while (first + count < tile.count && lines[count].step == lines->step &&
           (lines->step == 1 || lines[count].src == (lines->src < 0 ? -1 : lines->src + count)) &&
           (shape.dst_step == 1 || lines[count].dst == lines->dst + count))
        count++;
    return count;
}

BODY copy_tile(const global Src *src, const global Src *zeros, global Dst *dst, Tile tile, Shape shape) {
    for (int first = 0, count; first < tile.count; first += count) {
        count = count_abreast(tile, first, shape);
        Line line = line_of(tile, first, shape);
        bool src_along = line.step == 1, dst_along = shape.dst_step == 1;
        if (!src_along && !dst_along) {
            const global Src *from = line.src < 0 ? zeros : src + line.src;
            copy_pieces(from, dst + line.dst, tile.scales[first], count, tile.length, line.step, shape.dst_step);
        } else if (src_along != dst_along && line.src >= 0 && count >= WIDTH && tile.length >= WIDTH) {
            for (int next = 0; next < count; next += WIDTH)
                transpose_lines(src, dst, tile, first + LEAST(next, count - WIDTH), shape);
        } else {
            int width = src_along && dst_along ? tile.length : 1;
            for (int number = first; number < first + count; number++) {
                line = line_of(tile, number, shape);
                copy_pieces(line.src < 0 ? zeros : src + line.src, dst + line.dst, tile.scales[number], width,
                            tile.length / width, line.step, shape.dst_step);
            }
        }
    }
}

// `zeros` are LINES elements.
KERNEL copy_lines(TENSORS, Shape shape, const global Src *zeros) {
    copy_tile(src, zeros, dst, tile_of_group(lines, scales, shape), shape);
}

#else

#define PITCH (SPAN + 4 / SIZE(DST))  // one bank more, so that columns are as fast as rows
#define SHARE (LINES * SPAN / GROUP)

// A loop that unrolls before its count is known, which keeps the arrays that it indexes in registers.
#define FOR_FIRST(i, count) UNROLL for (int i = 0; i < SHARE; i++) if (i < (count))

// The elements of the tile that an item moves: `each` from each of `lines` lines.
typedef struct { int lines, line, line_step, each, at, step; } Share;

INLINE Share share_along(void) {
    const int team = MOST(32, GROUP / LINES), item = get_local_id(0);
    Share share = {LINES * team / GROUP, item / team, GROUP / team, SPAN / team, item % team, team};
    return share;
}

INLINE Share share_across(void) {
    const int item = get_local_id(0);
    Share share = {1, item % LINES, 0, SHARE, item / LINES, GROUP / LINES};
    return share;
}

// Loads those lines whose source is contiguous, or else the others. All loads are in flight at once.
// A `whole` tile, the usual kind, needs no test for each element.
INLINE void load_lines(const global Src *src, local Dst *held, Tile tile, Shape shape, bool contiguous, bool whole) {
    const Share share = contiguous ? share_along() : share_across();
    Src values[SHARE];
    uint mine = 0;
    FOR_FIRST(n, share.lines) {
        int number = share.line + n * share.line_step;
        Line line = line_of(tile, number, shape);
        if ((line.step == 1) != contiguous || number >= tile.count) continue;
        mine |= 1 << n;
        FOR_FIRST(j, share.each) values[n * share.each + j] = 0;
        if (line.src < 0) continue;
        const global Src *from = src + (Offset)(line.src + share.at * line.step);
        FOR_FIRST(j, share.each) {
            if (whole || j * share.step < tile.length - share.at)
                values[n * share.each + j] = from[(Offset)j * share.step * (contiguous ? 1 : line.step)];
        }
    }
    FOR_FIRST(n, share.lines) {
        int number = share.line + n * share.line_step;
        if (!(mine >> n & 1)) continue;
        float scale = tile.scales[number];
        FOR_FIRST(j, share.each)
            held[number * PITCH + share.at + j * share.step] = CONVERTED(1, values[n * share.each + j], scale);
    }
}

INLINE void store_lines(global Dst *dst, const local Dst *held, Tile tile, Shape shape, bool contiguous, bool whole) {
    const Share share = contiguous ? share_along() : share_across();
    Offset step = contiguous ? 1 : shape.dst_step;
    FOR_FIRST(n, share.lines) {
        int number = share.line + n * share.line_step;
        if (number >= tile.count) return;
        global Dst *to = dst + (line_of(tile, number, shape).dst + share.at * step);
        FOR_FIRST(j, share.each) {
            Dst value = held[number * PITCH + share.at + j * share.step];
            if (whole || j * share.step < tile.length - share.at) to[j * share.step * step] = value;
        }
    }
}

#define EACH_WAY(function, buffer, contiguous) \
    if (tile.length == SPAN) function(buffer, held, tile, shape, contiguous, true); \
    else function(buffer, held, tile, shape, contiguous, false)

KERNEL copy_lines(TENSORS, Shape shape) {
    local Dst held[LINES * PITCH];
    Tile tile = tile_of_group(lines, scales, shape);
    EACH_WAY(load_lines, src, true);
    EACH_WAY(load_lines, src, false);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (shape.dst_step == 1) {
        EACH_WAY(store_lines, dst, true);
    } else {
        EACH_WAY(store_lines, dst, false);
    }
}

#endif
