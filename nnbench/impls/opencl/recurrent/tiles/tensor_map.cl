// A tensor map lets TMA cut src into k-blocks by itself, so that x need not be prepared.
// It runs over channels, rows, times and directions, and reads zeros beyond them.

typedef struct { ulong strides[3]; uint extents[4], tile_rows, padding; } TensorMap;  // the strides count bytes

#if MAPPED
#define REPLACE(field, bits, rest) SM_90A "tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " rest ";"
#define SET_MODE(field, number) asm volatile(REPLACE(field, "b32", #number) : : "r"(at) : "memory")
#define SET_32(field, axis, value) asm volatile(REPLACE(field, "b32", #axis ", %1") : : "r"(at), "r"(value) : "memory")
#define SET_64(field, operands, value) asm volatile(REPLACE(field, "b64", operands) : : "r"(at), "l"(value) : "memory")
#define SET_AXIS(axis, box) \
    SET_32("global_dim", axis, source.extents[axis]); \
    SET_32("box_dim", axis, box); \
    SET_32("element_stride", axis, 1)
#define SET_STRIDE(axis) SET_64("global_stride", #axis ", %1", source.strides[axis])

// A group's first warp calls this. OpenCL cannot encode a map, so all fields are set on zeros, as Triton does.
INLINE void write_map(global void *to, global const STORED(T) *start, const TensorMap source, local uint *room) {
    uint at = (size_t)room;
    room[get_local_id(0)] = 0;
    INSTRUCTION("bar.warp.sync -1;");
    if (get_local_id(0) == 0) {
        SET_64("global_address", "%1", start);
        SET_MODE("rank", 3);  // less one
        SET_MODE("elemtype", 1);  // 16 bits
        SET_MODE("interleave_layout", 0);
        SET_MODE("swizzle_mode", 3);  // within 128 bytes
        SET_MODE("fill_mode", 0);
        SET_AXIS(0, KBLOCK);
        SET_AXIS(1, source.tile_rows);
        SET_AXIS(2, 1);
        SET_AXIS(3, 1);
        SET_STRIDE(0);
        SET_STRIDE(1);
        SET_STRIDE(2);
    }
    INSTRUCTION("bar.warp.sync -1;");
    asm volatile(SM_90A "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
                 "[%0], [%1], 128;" : : "l"(to), "r"(at) : "memory");
}
#endif
