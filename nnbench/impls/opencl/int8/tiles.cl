// A GPU's product of codes with s8 weights, in the tiles of floats. T is f16, in which both are exact.

#define RUN 1
#define FUSED 0
#define MAPPED 0
#define CHUNK_ROWS 8
#include "../recurrent/layer.cl"
#include "../recurrent/instructions.cl"
#include "../recurrent/preparing.cl"
#include "../recurrent/tiles/tiles.cl"

// 512 products of 255 and 128 stay below 2^24, so their sum is exact in f32. Such sums are added up in s32.
#define EXACT_KBLOCKS (512 / KBLOCK)
#define FOR_SUMS UNROLL for (int i = 0; i < SUM_COUNT; i++)

// Every four columns pose as the gates of one cell. `scales` and `offsets` have a value for each column.
// `out` has that many rows for each direction; its start and its pitch count fours of columns.
// The directions share the codes unless there are two `feeds`.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void multiply(const Layer p, global ushort *workspace, const OperandLayout x, int feeds, int rows,
              global const ushort *w, global const float4 *scales, global const float4 *offsets, global float4 *out,
              ulong out_start, int out_pitch) {
    OPEN_PIPELINE(pipeline);
    uint row_tiles = x.direction_rows / TILE_ROWS;
    uint column_tiles = (uint)get_num_groups(0) / row_tiles;
    uint direction = get_group_id(1);
    uint feed = direction % feeds;
    uint first_row = (uint)get_group_id(0) % row_tiles * TILE_ROWS;
    uint column_tile = (uint)get_group_id(0) / row_tiles;
    uint w_tile = direction * column_tiles + column_tile;
    Tile tile = x_tile_at(p, workspace, x, feed, 0, first_row);
    tile.weights = w + wide_product(w_tile, tile.kblocks * WEIGHTS_SIZE);

    int totals[SUM_COUNT] = {0};
    NO_UNROLL for (int first = 0; first < tile.kblocks; first += EXACT_KBLOCKS) {
        float sums[SUM_COUNT] = {0};
        multiply_kblocks(&pipeline, tile, first, min(first + EXACT_KBLOCKS, tile.kblocks), sums, 0);
        FOR_SUMS totals[i] += (int)sums[i];
    }

    Sums sums;
    FOR_SUMS sums.values[i] = totals[i];
    float step = *scale_of(workspace, x, row_in(x, feed, 0, 0));
    FOR_RUNS {
        uint row = first_row + own_row(which);
        uint four = w_tile * (COLUMNS / 4) + own_run(run);
        ulong at = out_start + wide_product(direction * rows + row, out_pitch) + column_tile * (COLUMNS / 4);
        if (row < rows) out[at + own_run(run)] = GATES(sums, 0) * step * scales[four] + offsets[four];
    }
}
