// Writes the tensor map through which Hopper reads diff_sums where it lies. One warp runs it.

#define MAPPED 1
#define FMA 0
#define CHUNK_ROWS 8
#include "../recurrent/layer.cl"
#include "../recurrent/instructions.cl"
#include "../recurrent/tiles/tensor_map.cl"

kernel void map_diff_sums(global const STORED(T) *diff_sums, const TensorMap source, global void *map) {
    local uint room[32] __attribute__((aligned(128)));
    write_map(map, diff_sums, source, room);
}
