// Hopper's form of a tile's product: a team's tensor cores multiply the lines in the ring.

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
#define TEAM_OPERANDS "{" REGISTERS_32 "}, %32, %33"
#define TEAM_SUMS SUMS_32(0)
#else
#define TEAM_OPERANDS "{" REGISTERS_64 "}, %64, %65"
#define TEAM_SUMS SUMS_64(0)
#endif

// Lines that are permuted within 128 bytes, with 1024 bytes to every eight rows.
INLINE ulong describe(uint place, int quarter) { return upsample(1u << 30 | 64, place + 2 * quarter); }

INLINE void team_product(float *sums, uint a, int a_quarter, uint b, int b_quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" QUOTE(COLUMNS) "k16.f32" OPERAND_TYPES " " TEAM_OPERANDS
                 ", 1, 1, 1, 0, 0;" : TEAM_SUMS : "l"(describe(a, a_quarter)), "l"(describe(b, b_quarter)));
}

// The products run in the background, so the compiler must not move a use of the sums across this point.
INLINE void pin(float *sums) { asm volatile("" : TEAM_SUMS : : "memory"); }

// The ring's start, as a description holds it.
INLINE uint origin_of(const Ring *ring) { return uniform((ring->base >> 4 & 0x3fff) | 1 << 16); }

INLINE void multiply_lines(Ring *ring, Tile tile, int first, int end, float *high, float *mixed) {
    uint origin = origin_of(ring), own_origin = origin + ring->warp / 4 % TEAMS * 64 * 8, previous;
    pin(high);
    if (SPLIT) pin(mixed);
    _Pragma("nounroll") for (int line = first; line < end; line++, move_on(ring)) {
        uint stage = ring->stage;
        take_stage(ring, FULL(stage, CREW(ring)));
        INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
        MULTIPLY_LINE(high, mixed, own_origin + rows_at(stage), origin + weights_at(stage, tile.first_line + line));
        INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
        INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 1;");
        if (line > first) free_stage(ring, previous);
        previous = stage;
    }
    INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");
    free_stage(ring, previous);
    pin(high);
    if (SPLIT) pin(mixed);
}
