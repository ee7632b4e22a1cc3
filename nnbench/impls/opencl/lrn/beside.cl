// The second axis of a window WITHIN_CHANNEL. walk.cl slides the window down the rows of a plane, and this file adds
// the sums of the pixels beside each other in a row, which neighbouring items exchange through local memory.
//
// All rows of pixels are laid end to end, with a gap of zeros after each, so that no sum has to test for a border.
// A group takes a stretch of that sequence, with ACROSS items for the channels of a pixel:
//
//     | halo |          TILE pixels, which are stored          | halo |
//      p p p  p p 0 0 p p p p p p p 0 0 p p p p p p p 0 0 p p p  p p p
//
// The halo only feeds its neighbours, since its own sums are incomplete.

#define HALO ((GROUP / ACROSS - TILE) / 2)

typedef struct {
    local Floats *exchange;  // two buffers of GROUP vectors
    Index origin;  // the offset of the item's column in the tensor
    int step;  // counted from the walk's first result
    int buffer;  // where the buffer begins that was used last
    bool has_pixel;  // false in a gap, or outside the tensor
    bool stores;  // false in the halo too
} Item;

INLINE Item item_in_stretch(Index stretch, local Floats *exchange, Shape shape) {
    int id = get_local_id(0);
    int position = id / ACROSS;
    Index column = stretch * TILE - HALO + position;
    Index outer = MAX_OF(column, 0);
    Index pixel = div_mod(&outer, shape.row_with_gap);
    Index channel = (div_mod(&outer, shape.inner_columns) * ACROSS + id % ACROSS) * WIDTH;
    bool in_gap = pixel >= shape.row_with_gap.value - MAX_OF(BELOW, ABOVE);
    Item item = {exchange, .has_pixel = is_within(column, shape.columns) && !in_gap && channel < shape.column_stride};
    item.origin = item.has_pixel ? outer * shape.outer_stride + pixel * shape.column_stride + channel : 0;
    item.stores = item.has_pixel && is_within(position - HALO, TILE);
    return item;
}

// Adds the sums of the neighbouring pixels. No result needs that before `first_step`.
INLINE Floats add_neighbours(Floats sum, int below, int above, int first_step, Item *item) {
    if (!WITHIN_CHANNEL || item->step < first_step) return sum;
    uint id = get_local_id(0);
    local Floats *exchange = item->exchange + (item->buffer ^= GROUP);  // double buffering saves a barrier
    exchange[id] = item->has_pixel ? sum : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int distance = -below; distance <= above; distance++) {
        if (distance) sum += exchange[(id + distance * ACROSS) % GROUP];
    }
    return sum;
}
