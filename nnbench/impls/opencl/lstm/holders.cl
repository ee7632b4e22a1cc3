// Two more teams, the holders, multiply in place of the crew. All weights then stay on the chip.
//
// HELD_LINES  of weights in the holders' registers; the others are KEPT
//
// The tensor cores take only their first operand from registers, so the holders make the transposed product. A tile
// has 64 rows, 64 columns and an even number of lines. STAGES is even too, and each team takes every other one.
// Their sums reach the crew through local memory, which turns them back.

#define HOLDER(ring) ((ring)->warp / 4 % 2)
// A kept line takes half as much again of local memory's time as a held one, so the two kinds are mixed evenly.
#define PAIRS ((KEPT + HELD_LINES) / 2)
#define FOR_PAIRS UNROLL for (int pair = 0; pair < PAIRS; pair++, pass_own_stage(ring))
#define KEPT_BEFORE(pair) ((pair) * KEPT / (KEPT + HELD_LINES))
#define IS_HELD (KEPT_BEFORE(pair + 1) == KEPT_BEFORE(pair))
#define OWN_HELD held[pair - KEPT_BEFORE(pair)][quarter]
#define OWN_KEPT kept_at(2 * KEPT_BEFORE(pair) + HOLDER(ring))

// The four teams share 512 registers for each work-item.
INLINE void yield_feeders_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.dec.sync.aligned.u32 24;"); }
INLINE void yield_crews_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.dec.sync.aligned.u32 72;"); }
INLINE void claim_holders_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.inc.sync.aligned.u32 208;"); }

// Where four sums pass: of a team, for a cell of the crew's run, and to a warp of the crew. The rest spreads both
// sides' lanes over the banks.
INLINE uint passage(const Ring *ring, uint team, uint cell, uint warp, uint by_holder, uint by_crew) {
    return ring->base + PASSAGE_AT + 16 * (((team * 4 + cell) * 4 + warp) * 64 + by_holder * 8 + (by_holder ^ by_crew));
}

INLINE void hand_over(const Ring *ring, const float *sums) {
    uint lane = settled(get_local_id(0)) % 32;
    UNROLL for (int warp = 0; warp < 4; warp++) UNROLL for (int row = 0; row < 2; row++) {
        const float *at = sums + 8 * warp + row;
        asm volatile("st.shared.v4.f32 [%0], {%1,%2,%3,%4};"
                     : : "r"(passage(ring, HOLDER(ring), ring->warp % 4, warp, lane % 8, 4 * row + lane / 8)),
                     "f"(at[0]), "f"(at[4]), "f"(at[2]), "f"(at[6]) : "memory");
    }
    pass(PASSAGE_FULL, 3 * TEAM_ITEMS);
}

// The crew's side.
INLINE void collect(const Ring *ring, float *sums) {
    uint lane = settled(get_local_id(0)) % 32;
    meet(PASSAGE_FULL, 3 * TEAM_ITEMS);
    UNROLL for (int part = 0; part < 16; part++) {
        int cell = part / 4, gate = part % 2;
        float a, b, c, d, *at = sums + 8 * cell + gate;
        asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];" : "=f"(a), "=f"(b), "=f"(c), "=f"(d)
                     : "r"(passage(ring, part / 2 % 2, cell, ring->warp, 4 * gate + lane / 8, lane % 8)) : "memory");
        at[0] += a, at[2] += b, at[4] += c, at[6] += d;
    }
    UNROLL for (int team = 0; team < 2; team++) pass(PASSAGE_FREE + team, 2 * TEAM_ITEMS);
}

INLINE void held_product(float *sums, const uint *a, uint b, int quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n64k16.f32" OPERAND_TYPES " {" REGISTERS_32
                 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                 : SUMS_32(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe(b, quarter)));
}

INLINE void pass_own_stage(Ring *ring) { ring->stage += ring->stage < STAGES - 2 ? 2 : 2 - STAGES; }

// Before the first turn its weights come through the ring, as if they were rows.
INLINE void take_weights(Ring *ring, uint held[][4][4]) {
    uint lane = (uint)get_local_id(0) % 32, column = ring->warp % 4 * 16 + lane % 16;
    FOR_PAIRS {
        take_stage(ring, FULL(ring->stage, 0));
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            uint passing[4], *a = IS_HELD ? OWN_HELD : passing;
            uint own = ring->base + 16 * (8 * column + ((2 * quarter + lane / 16) ^ lane % 8));
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                         : "r"(own + 16 * rows_at(ring->stage)) : "memory");
            if (IS_HELD) continue;
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};"
                         : : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(own + 16 * OWN_KEPT) : "memory");
        }
        INSTRUCTION("fence.proxy.async.shared::cta;");  // before the next copy, and before the products
        free_stage(ring, ring->stage);
    }
    meet(WEIGHTS_TAKEN, 2 * TEAM_ITEMS);
}

INLINE void hold_and_multiply(Ring *ring, int turns) {
    claim_holders_registers();
    uint held[HELD_LINES / 2][4][4], origin = origin_of(ring);
    ring->stage = HOLDER(ring);
    take_weights(ring, held);
    _Pragma("nounroll") for (int turn = 0; turn < turns; turn++) {
        float sums[32] = {0};
        pin(sums);
        FOR_PAIRS {
            uint rows = origin + rows_at(ring->stage);
            take_stage(ring, FULL(ring->stage, 0));
            INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
            UNROLL for (int quarter = 0; quarter < 4; quarter++)
                if (IS_HELD) held_product(sums, OWN_HELD, rows, quarter);
                else team_product(sums, settled(origin) + OWN_KEPT, quarter, rows, quarter);
            INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
            INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");  // the other team fills the gap
            free_stage(ring, ring->stage);
        }
        pin(sums);
        if (turn) meet(PASSAGE_FREE + HOLDER(ring), 2 * TEAM_ITEMS);
        hand_over(ring, sums);
    }
}
