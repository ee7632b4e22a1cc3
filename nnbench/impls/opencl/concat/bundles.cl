// Concat between layouts that need no transpose, such as blocks of channels that are joined within a block.
//
// A bundle is some lines of the table that lie side by side in dst. An item takes WIDTH of them, and at each of
// VECTORS places along them gathers one aligned vector of dst. Neighbouring items take the rest of the bundle, and
// then the next places. So the stores coalesce, and the first cache serves most loads.
//
// The table has a row for each field of lines.cl's struct Line.
#include "convert.cl"

typedef struct {
    Index items;
    Index lines;
    Index length;  // of each line
    Index dst_stride;
    Index dst_batch_stride;
    Divisor vectors_in_bundle;
    Divisor places;  // that neighbouring items take
    Divisor bundles;
    Divisor tiles_along;  // each has VECTORS times those places
} Shape;

#define FIELD(number) {((const global VECTOR(INDEX, WIDTH) *)(table + number * shape.lines))[vector]}

// The tables are not `restrict`, or their loads would sink below the wait for the earlier launch.
KERNEL copy_bundles(const global Src *restrict src, global Dst *restrict dst, const global Index *table,
                    const global float *scales, Shape shape) {
    Index batch = GLOBAL_ID;
    if (batch >= shape.items) return;
    Index vector = div_mod(&batch, shape.vectors_in_bundle);
    Index first = div_mod(&batch, shape.places);
    vector += div_mod(&batch, shape.bundles) * shape.vectors_in_bundle.value;
    Index tile = shape.places.value * VECTORS;
    Index begin = div_mod(&batch, shape.tiles_along) * tile;
    first += MIN_OF(begin, shape.length - tile);  // the last tile begins early, and stores only its own places

    LANES(INDEX, WIDTH) offsets = FIELD(0);
    LANES(INDEX, WIDTH) strides = FIELD(1);
    LANES(INDEX, WIDTH) batch_strides = FIELD(2);
    LANES(INDEX, WIDTH) dst_offsets = FIELD(3);
    VECTOR(float, WIDTH) scale = ALIGNED(f32, WIDTH, scales + vector * WIDTH);

    first += await_earlier_launch();
    LANES(STORED(SRC), WIDTH) loaded[VECTORS];
    UNROLL for (int j = 0; j < WIDTH; j++) {
        const global Src *from = src + (offsets.lane[j] + batch * batch_strides.lane[j] + first * strides.lane[j]);
        Offset step = shape.places.value * strides.lane[j];
        UNROLL for (int v = 0; v < VECTORS; v++)
            loaded[v].lane[j] = offsets.lane[j] < 0 ? 0 : from[v * (size_t)step];
    }

    let_next_launch_start();
    dst += dst_offsets.lane[0] + batch * shape.dst_batch_stride + first * shape.dst_stride;
    Offset step = shape.places.value * shape.dst_stride;
    UNROLL for (int v = 0; v < VECTORS; v++) {
        if (first + v * shape.places.value >= begin)
            STORE_VECTOR(DST, WIDTH, CONVERTED(WIDTH, loaded[v].all, scale), dst + v * (size_t)step);
    }
}
