// Packs weights on the device, by gathering them as a table from packing.py says.

#define T f32
#define FMA 1
#define CHUNK_ROWS 8
#include "gathering.cl"
#include "slots.cl"

// An entry of the table is eight packed values: the last of their places in the pool, and a word of these fields.
// The pattern tells how far before that place each value lies, and is negative for a zero.
#define PATTERN_OF(word) ((word) >> 2)
#define MATRIX_OF(word) ((word) >> 1 & 1)  // as among the weights' scales
#define PLANE_IN(word) ((word) & 1)

typedef struct { uint first_entry, entries; int from_type, to_type, is_split; } Packing;

kernel void pack(global const uint *restrict ends, global const Packing *restrict packings, SLOTS(global void, to),
                 global const void *pool, global const uint2 *table, global const int *patterns,
                 global const float *weight_scales) {
    Share share = own_share(ends);
    Packing packing = packings[share.slot];
    uint index = share.group * get_local_size(0) + get_local_id(0);
    if (index >= packing.entries) return;
    uint2 entry = table[packing.first_entry + index];
    global const int *pattern = patterns + wide_product(8, PATTERN_OF(entry.y));
    int distances[8];
    VSTORE(8, *(global const int8 *)pattern, distances);
    global const void *at[8];
    FOR_EIGHT at[i] = distances[i] < 0 ? 0 : element_at(pool, packing.from_type, entry.x - distances[i]);
    float8 values = gather_eight(at, packing.from_type);

    global void *to = IN_SLOT(to, share.slot);
    if (packing.is_split) {
        values *= reciprocal_of_power(weight_scales[MATRIX_OF(entry.y)]);
        ((global uint4 *)to)[index] = as_uint4(PLANE_OF(8, PLANE_IN(entry.y), values));
    } else if (packing.to_type == F32) {
        ((global float8 *)to)[index] = values;
    } else {
        ((global uint4 *)to)[index] = as_uint4(packing.to_type == F16 ? NARROW(f16, 8, values) : NARROW(bf16, 8, values));
    }
}

// Finds the scales of W and of R in two launches. In the first, each group leaves the greatest magnitude of its share of
// a matrix. In the second, one group for each matrix goes through those.
kernel void measure_weights(global const float *from, uint2 starts, uint2 counts, global float *to) {
    local uint greatest;
    uint matrix = get_group_id(1);
    uint count = matrix ? counts.y : counts.x;
    uint items = get_global_size(0);
    from += matrix ? starts.y : starts.x;
    if (!get_local_id(0)) greatest = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    float own = 0.0f;
    for (uint at = get_global_id(0); at < count; at += 8 * items) {
        float values[8];
        FOR_EIGHT values[i] = from[min(at + i * items, count - 1)];
        own = max(own, greatest_finite(VLOAD(8, values)));
    }
    raise_to(&greatest, own);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0)) return;
    float magnitude = as_float(greatest);
    to[matrix * get_num_groups(0) + get_group_id(0)] = get_num_groups(0) == 1 ? scale_for(magnitude) : magnitude;
}
