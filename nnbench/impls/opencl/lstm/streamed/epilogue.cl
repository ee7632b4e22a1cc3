// What a consumer of the streamed recurrence makes of a tile's sums.

#define FOUR(cells, part) (float4)(cells[0].part, cells[1].part, cells[2].part, cells[3].part)

// `tile` multiplies h, or in a projection the cells' outputs.
typedef struct {
    Tile x_tile, tile;
    int direction, step, first_row, column;
    global ushort *out;
} Work;

// The consumer has published the turn's tile, and meets the warp that tells the other groups.
INLINE void signal_tile_done(const Pipeline *pipeline) { named_barrier(CONSUMER_DONE + pipeline->turns % CONSUMERS, CONSUMER_ITEMS + 32); }

INLINE void publish(Work work, const OperandLayout h, int width, int which, int k, float4 value) {
    uint row = row_in(h, work.direction, 0, work.first_row + own_row(which));
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        ALIGNED(f16, 4, work.out + place_in_kblocks(row, k, plane, TILE_ROWS, width)) = PLANE_OF(4, plane, value);
}

INLINE void emit_four(LAYER_ARGUMENTS, Work work, int row, int length, int channel, float4 h) {
    if (row >= p.rows || channel >= p.outputs) return;
    global STORED(T) *to = output_at(p, dst, work.direction, work.step, row, length, channel);
    if (p.dst.channel == 1 && channel + 4 <= p.outputs && (size_t)to % sizeof(Four) == 0) {
        if (dst) STORE_ALIGNED(T, 4, work.step < length ? h : 0.0f, to);
        if (work.step != length - 1 || !hn) return;
        dst = 0;
    }
    _Pragma("nounroll") for (int i = 0; i < 4; i++, h = h.yzwx)
        emit_output(LAYER, work.direction, work.step, row, length, channel + i, h.x);
}

#define OWN_ROW (work.first_row + own_row(which))
#define OWN_CELL (work.column * (COLUMNS / 4) + own_run(run))
#define OWN_STATE ALIGNED(f32, 4, cell_state(p, cells, work.direction, min(OWN_ROW, p.rows - 1), OWN_CELL))

// W x + b.
INLINE Sums input_sums(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work) {
#if FUSED
    Sums sums = start_as(gate_bias + work.direction * p.pitch + work.column * (COLUMNS / 4));
    float2 row_scales = row_scales_of(workspace, x, row_in(x, work.direction, work.step, work.first_row));
    if (!STATIONARY_WARPGROUPS) add_product(pipeline, work.x_tile, &sums, scales.w, row_scales);  // they hand over both at once
#else
    Sums sums;
    FOR_RUNS UNROLL for (int i = 0; i < RUN; i += 2) {
        ulong at = place_of_input(p, work.direction, work.step, min(OWN_ROW, p.rows - 1), OWN_CELL);
        float8 two_cells = WIDEN_EIGHT(load_aligned_eight(from_input + at + i));
        set_gates(&sums, which, run, i, two_cells.lo);
        set_gates(&sums, which, run, i + 1, two_cells.hi);
    }
#endif
    return sums;
}

INLINE void update_cells(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work) {
    int direction = work.direction, step = work.step, lengths[2];
    float4 c[2][RUNS];
    UNROLL for (int which = 0; which < 2; which++) lengths[which] = length_of(p, lens, OWN_ROW);
    if (CONSUMERS == 1) FOR_RUNS c[which][run] = OWN_STATE;
    Sums sums = input_sums(RECURRENCE, pipeline, work);
    float2 row_scales = step ? scales.h : row_scales_of(workspace, h, row_in(h, direction, 0, work.first_row));
    add_product(pipeline, work.tile, &sums, scales.r, row_scales);
    if (CONSUMERS > 1) FOR_RUNS c[which][run] = OWN_STATE;  // only now, since the other consumer may have taken the step before
    Cell new[2][RUNS][RUN];
    FOR_RUNS {
        float cs[RUN] = {c[which][run].x, c[which][run].y, c[which][run].z, c[which][run].w};
        Cell *four = new[which][run];
        FOR_RUN {
            four[i] = update_cell(p, peep, direction, OWN_CELL + i, gates_of(&sums, which, run, i), cs[i]);
            if (OWN_CELL + i >= p.cells) four[i].h = 0.0f;
        }
        publish(work, h, PROJECTS ? p.pitch : h.width, which, OWN_CELL, FOUR(four, h) * CELL_OUTPUT_SCALE);
        if (step < lengths[which]) OWN_STATE = FOUR(four, c);
    }
    signal_tile_done(pipeline);
    FOR_RUNS {
        Cell *four = new[which][run];
        if (!PROJECTS) emit_four(LAYER, work, OWN_ROW, lengths[which], OWN_CELL, FOUR(four, h));
        if (step != lengths[which] - 1) continue;
        FOR_RUN emit_cell(LAYER, direction, OWN_ROW, opaque(OWN_CELL) + i, four[i].i, four[i].f, four[i].o, four[i].c);
    }
}

// Every four outputs pose as the gates of one cell.
INLINE void project_outputs(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work) {
    Sums sums = start_as((global const float4 *)(proj_bias + work.direction * h.width + work.column * COLUMNS));
    add_product(pipeline, work.tile, &sums, scales.proj, scales.unprojected);
    FOR_RUNS FOR_RUN {
        int channel = 4 * (OWN_CELL + i);
        float4 sum = gates_of(&sums, which, run, i);
        float4 outputs = (float4)(project(p, channel, sum.x), project(p, channel + 1, sum.y),
                                  project(p, channel + 2, sum.z), project(p, channel + 3, sum.w));
        set_gates(&sums, which, run, i, outputs);
        publish(work, h, h.width, which, channel, outputs * scales.to_h);
    }
    signal_tile_done(pipeline);
    FOR_RUNS FOR_RUN {
        float4 outputs = gates_of(&sums, which, run, i);
        emit_four(LAYER, work, OWN_ROW, length_of(p, lens, OWN_ROW), 4 * (OWN_CELL + i), outputs);
    }
}
