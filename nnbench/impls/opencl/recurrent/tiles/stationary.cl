// Two weight-stationary warpgroups multiply in the consumer's place, and the consumer runs only the epilogue.
// It is fast because all weights then stay on the chip, and only the rows are loaded.
//
// HELD_KBLOCKS  of weights lie in these warpgroups' registers; the others are KEPT
//
// wgmma takes only its first operand from registers, so they make the transposed product. A tile has 64 rows,
// 64 columns and an even number of k-blocks. STAGES is even too, and each warpgroup takes every other one.
// Their sums reach the consumer through an exchange in local memory, which transposes them back.

#define STATIONARY_INDEX(pipeline) ((pipeline)->warp / 4 % 2)
// A kept k-block takes half as much again of local memory's time as a held one, so the two kinds are mixed evenly.
#define PAIRS ((KEPT + HELD_KBLOCKS) / 2)
#define FOR_PAIRS UNROLL for (int pair = 0; pair < PAIRS; pair++, advance_two_stages(pipeline))
#define KEPT_BEFORE(pair) ((pair) * KEPT / (KEPT + HELD_KBLOCKS))
#define IS_HELD (KEPT_BEFORE(pair + 1) == KEPT_BEFORE(pair))
#define OWN_HELD held[pair - KEPT_BEFORE(pair)][quarter]
#define OWN_KEPT kept_at(2 * KEPT_BEFORE(pair) + STATIONARY_INDEX(pipeline))

// The four warpgroups share 512 registers for each work-item.
INLINE void yield_producer_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.dec.sync.aligned.u32 24;"); }
INLINE void yield_consumer_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.dec.sync.aligned.u32 72;"); }
INLINE void claim_stationary_registers(void) { INSTRUCTION(SM_90A "setmaxnreg.inc.sync.aligned.u32 208;"); }

// Where four sums lie that come from a warpgroup, for a cell of the consumer's run, and go to a warp of the consumer.
// The last two arguments spread both sides' lanes over the banks.
INLINE uint exchange_address(const Pipeline *pipeline, uint warpgroup, uint cell, uint warp, uint by_stationary,
                             uint by_consumer) {
    uint vector = ((warpgroup * 4 + cell) * 4 + warp) * 64 + by_stationary * 8 + (by_stationary ^ by_consumer);
    return pipeline->base + EXCHANGE_AT + 16 * vector;
}

INLINE void send_sums(const Pipeline *pipeline, const float *sums) {
    uint lane = opaque(get_local_id(0)) % 32;
    uint cell = pipeline->warp % 4;
    UNROLL for (int warp = 0; warp < 4; warp++) UNROLL for (int row = 0; row < 2; row++) {
        const float *at = sums + 8 * warp + row;
        uint to = exchange_address(pipeline, STATIONARY_INDEX(pipeline), cell, warp, lane % 8, 4 * row + lane / 8);
        asm volatile("st.shared.v4.f32 [%0], {%1,%2,%3,%4};"
                     : : "r"(to), "f"(at[0]), "f"(at[4]), "f"(at[2]), "f"(at[6]) : "memory");
    }
    named_arrive(EXCHANGE_FULL, 3 * WARPGROUP_ITEMS);
}

// The consumer adds both warpgroups' sums to its own.
INLINE void receive_sums(const Pipeline *pipeline, float *sums) {
    uint lane = opaque(get_local_id(0)) % 32;
    named_barrier(EXCHANGE_FULL, 3 * WARPGROUP_ITEMS);
    UNROLL for (int part = 0; part < 16; part++) {
        int cell = part / 4;
        int gate = part % 2;
        uint from = exchange_address(pipeline, part / 2 % 2, cell, pipeline->warp, 4 * gate + lane / 8, lane % 8);
        float a, b, c, d;
        asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(a), "=f"(b), "=f"(c), "=f"(d) : "r"(from) : "memory");
        float *at = sums + 8 * cell + gate;
        at[0] += a;
        at[2] += b;
        at[4] += c;
        at[6] += d;
    }
    UNROLL for (int index = 0; index < 2; index++) named_arrive(EXCHANGE_FREE + index, 2 * WARPGROUP_ITEMS);
}

INLINE void wgmma_from_registers(float *sums, const uint *a, uint b, int quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n64k16.f32" OPERAND_TYPES " {" REGISTERS_32
                 "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                 : SUMS_32(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b, quarter)));
}

INLINE void advance_two_stages(Pipeline *pipeline) { pipeline->stage += pipeline->stage < STAGES - 2 ? 2 : 2 - STAGES; }

// Before the first tile, its weights come through the pipeline as if they were rows.
INLINE void take_weights(Pipeline *pipeline, uint held[][4][4]) {
    uint lane = (uint)get_local_id(0) % 32;
    uint column = pipeline->warp % 4 * 16 + lane % 16;
    FOR_PAIRS {
        wait_for_stage(pipeline, FULL(pipeline->stage, 0));
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            uint passing[4];
            uint *a = IS_HELD ? OWN_HELD : passing;
            uint own = pipeline->base + 16 * (8 * column + ((2 * quarter + lane / 16) ^ lane % 8));
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                         : "r"(own + 16 * rows_at(pipeline->stage)) : "memory");
            if (IS_HELD) continue;
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};"
                         : : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(own + 16 * OWN_KEPT) : "memory");
        }
        INSTRUCTION("fence.proxy.async.shared::cta;");  // before the next copy, and before the products
        release_stage(pipeline, pipeline->stage);
    }
    named_barrier(WEIGHTS_TAKEN, 2 * WARPGROUP_ITEMS);
}

INLINE void run_stationary(Pipeline *pipeline, int turns) {
    claim_stationary_registers();
    uint held[HELD_KBLOCKS / 2][4][4];
    uint origin = origin_of(pipeline);
    pipeline->stage = STATIONARY_INDEX(pipeline);
    take_weights(pipeline, held);
    NO_UNROLL for (int turn = 0; turn < turns; turn++) {
        float sums[32] = {0};
        fence_sums(sums);
        FOR_PAIRS {
            uint rows = origin + rows_at(pipeline->stage);
            wait_for_stage(pipeline, FULL(pipeline->stage, 0));
            INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
            UNROLL for (int quarter = 0; quarter < 4; quarter++)
                if (IS_HELD) wgmma_from_registers(sums, OWN_HELD, rows, quarter);
                else wgmma(sums, opaque(origin) + OWN_KEPT, quarter, rows, quarter);
            INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
            INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");  // the other warpgroup fills the gap
            release_stage(pipeline, pipeline->stage);
        }
        fence_sums(sums);
        if (turn) named_barrier(EXCHANGE_FREE + STATIONARY_INDEX(pipeline), 2 * WARPGROUP_ITEMS);
        send_sums(pipeline, sums);
    }
}
