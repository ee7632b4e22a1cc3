// Hopper's mainloop: a warpgroup's tensor cores read both operands from the pipeline, and run in the background.

#define REGISTERS_32 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
    ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define REGISTERS_64 REGISTERS_32 \
    ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
    ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#if COLUMNS == 64
#define WGMMA_OPERANDS "{" REGISTERS_32 "}, %32, %33"
#define WGMMA_SUMS SUMS_32(0)
#else
#define WGMMA_OPERANDS "{" REGISTERS_64 "}, %64, %65"
#define WGMMA_SUMS SUMS_64(0)
#endif

// An operand that is swizzled within 128 bytes, with 1024 bytes to every eight rows. wgmma takes a quarter of a
// k-block from each side.
INLINE ulong descriptor(uint place, int quarter) { return upsample(1u << 30 | 64, place + 2 * quarter); }

// The pipeline's start, as a descriptor holds it.
INLINE uint origin_of(const Pipeline *pipeline) { return uniform((pipeline->base >> 4 & 0x3fff) | 1 << 16); }

INLINE void wgmma(float *sums, uint a, int a_quarter, uint b, int b_quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" QUOTE(COLUMNS) "k16.f32" OPERAND_TYPES " " WGMMA_OPERANDS
                 ", 1, 1, 1, 0, 0;" : WGMMA_SUMS : "l"(descriptor(a, a_quarter)), "l"(descriptor(b, b_quarter)));
}

// The compiler must not move a use of the sums across this point.
INLINE void fence_sums(float *sums) { asm volatile("" : WGMMA_SUMS : : "memory"); }

// A stage is released once the next one's products have been issued, so the tensor cores never run dry.
INLINE void multiply_kblocks(Pipeline *pipeline, Tile tile, int first, int end, float *high, float *mixed) {
    uint origin = origin_of(pipeline);
    uint own_origin = origin + pipeline->warp / 4 % WARPGROUPS * 64 * 8;
    uint previous;
    fence_sums(high);
    if (SPLIT) fence_sums(mixed);
    NO_UNROLL for (int kblock = first; kblock < end; kblock++) {
        uint stage = pipeline->stage;
        wait_for_stage(pipeline, FULL(stage, CONSUMER(pipeline)));
        INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
        uint rows = own_origin + rows_at(stage);
        uint weights = origin + weights_at(stage, tile.first_kblock + kblock);
        // A split k-block has two quarters for each plane.
        UNROLL for (int quarter = 0; quarter < 4 / PLANES; quarter++) {
            if (SPLIT) wgmma(mixed, rows, quarter, weights, quarter + 2);
            wgmma(high, rows, quarter, weights, quarter);
            if (SPLIT) wgmma(mixed, rows, quarter + 2, weights, quarter);
        }
        INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
        INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 1;");
        if (kblock > first) release_stage(pipeline, previous);
        previous = stage;
        advance_stage(pipeline);
    }
    INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");
    release_stage(pipeline, previous);
    fence_sums(high);
    if (SPLIT) fence_sums(mixed);
}
