// One tile of the streamed recurrence: its product, and the epilogue that makes cells or outputs of the sums.
// The epilogue publishes what the other groups wait for first, and only then writes the tensors.

// A run's values are held in a float4. A run of two fills its first half.
#define OF_RUN(cells, part) (float4)(cells[0].part, cells[1].part, cells[2 % RUN].part, cells[3 % RUN].part)
#define STORE_SOME(type, count, values, to) \
    do { \
        if ((count) == 4) ALIGNED(type, 4, to) = (values); \
        else ALIGNED(type, 2, to) = (values).lo; \
    } while (0)
// Within FOR_RUNS.
#define OWN_ROW (work.first_row + own_row(which))
#define OWN_CELL (work.column * (COLUMNS / 4) + own_run(run))
#define OWN_C cell_state(p, cells, work.direction, min(OWN_ROW, p.rows - 1), OWN_CELL)
#define OWN_CARRIED carried_sum(p, cells, work.direction, min(OWN_ROW, p.rows - 1), OWN_CELL)
#define LOAD_RUN(from) (RUN == 4 ? ALIGNED(f32, 4, from) : ALIGNED(f32, 2, from).xyxy)
// A run's outputs go in pieces of two or four channels.
#define FOR_PIECES UNROLL for (int piece = 0; piece < (OUTPUTS == 1 ? 1 : RUN); piece++)
#define PIECE_CHANNEL (OUTPUTS * (OWN_CELL + piece))
#if OUTPUTS == 1
#define PIECE_SIZE RUN
#define PIECE_OF(cells) OF_RUN(cells, h)
#else
#define PIECE_SIZE OUTPUTS
#define PIECE_OF(cells) cells[piece].h
#endif

// What the cells of a run keep in memory.
typedef struct { float4 c, carried; } Kept;

// Stores two or four values of the next phase's operand.
INLINE void publish(Work work, const OperandLayout h, int width, int which, int k, float4 values, int count) {
    uint row = row_in(h, work.direction, 0, OWN_ROW);
#if FMA
    STORE_SOME(f32, count, values, work.out + place_in_kblocks(row, k, 0, TILE_ROWS, width));
#else
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
        ushort4 bits = PLANE_OF(4, plane, values);
        STORE_SOME(f16, count, bits, work.out + place_in_kblocks(row, k, plane, TILE_ROWS, width));
    }
#endif
}

// As emit_output for two or four channels, with one store where the layout allows.
INLINE void emit_outputs(LAYER_ARGUMENTS, Work work, int row, int length, int channel, float4 h, int count) {
    if (row >= p.rows || channel >= p.outputs) return;
    global STORED(T) *to = output_at(p, dst, work.direction, work.step, row, length, channel);
    if (p.dst.channel == 1 && channel + count <= p.outputs && (size_t)to % (count * SIZE(T)) == 0) {
        if (dst) STORE_SOME(T, count, NARROW(T, 4, work.step < length ? h : 0.0f), to);
        if (work.step != length - 1 || !hn) return;
        dst = 0;
    }
    NO_UNROLL for (int i = 0; i < count; i++) {
        emit_output(LAYER, work.direction, work.step, row, length, channel + i, h.x);
        h = h.yzwx;
    }
}

// W x + b.
INLINE Sums input_sums(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work) {
#if FUSED
    Sums sums = start_as(gate_bias + work.direction * p.pitch + work.column * (COLUMNS / 4));
    RowScales row_scales = row_scales_of(workspace, x, row_in(x, work.direction, work.step, work.first_row));
    // Weight-stationary warpgroups send W x together with R h.
    if (!(TMA && HELD_KBLOCKS)) add_product(pipeline, work.x_tile, &sums, SCALE_OF_W(scales.w), row_scales);
#else
    Sums sums;
    FOR_RUNS UNROLL for (int i = 0; i < RUN; i += 2) {
        ulong at = place_of_input(p, work.direction, work.step, min(OWN_ROW, p.rows - 1), OWN_CELL);
        float8 two_cells = WIDEN_EIGHT(load_aligned_eight(from_input + at + i));
        SET_GATES(sums, i, two_cells.lo);
        SET_GATES(sums, i + 1, two_cells.hi);
    }
#endif
    return sums;
}

// On Hopper a padding row reads the last row's c, which spares the registers of a branch. It never uses the result.
INLINE void load_c(RECURRENCE_ARGUMENTS, Work work, Kept kept[OWN_ROWS][RUNS]) {
    FOR_RUNS {
        kept[which][run] = (Kept){0};
        if (!HAS_C || (!TMA && OWN_ROW >= p.rows)) continue;
        kept[which][run].c = LOAD_RUN(OWN_C);
        if (ROUNDS == 2 && work.ends_step) kept[which][run].carried = LOAD_RUN(OWN_CARRIED);
    }
}

#if BACKWARD
#include "../../training/streamed.cl"
#else
INLINE void update_cells(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work, int *patience) {
    // With two consumers, the other one may still be in the step before.
    const bool loads_c_early = !TMA || CONSUMERS == 1;
    int lengths[OWN_ROWS];
    FOR_OWN_ROWS lengths[which] = length_of(p, lens, OWN_ROW);
    Kept kept[OWN_ROWS][RUNS];
    if (loads_c_early) load_c(RECURRENCE, work, kept);

    Sums sums = input_sums(RECURRENCE, pipeline, work);
    RowScales row_scales = same_scales(scales.h);
    if (BLENDS || !work.step) row_scales = row_scales_of(workspace, h, row_in(h, work.direction, 0, work.first_row));
    await_rows(work, patience, gave_up);
    add_product(pipeline, work.tile, &sums, SCALE_OF_R(scales.r), row_scales);
    if (!loads_c_early) load_c(RECURRENCE, work, kept);

    Cell new[OWN_ROWS][RUNS][RUN];
    FOR_RUNS {
        Kept old = kept[which][run];
        float c[4] = {old.c.x, old.c.y, old.c.z, old.c.w};
        float carried[4] = {old.carried.x, old.carried.y, old.carried.z, old.carried.w};
        Cell *run_cells = new[which][run];
        FOR_RUN {
            Site site = {work.direction, work.step, OWN_ROW, lengths[which], OWN_CELL + i};
            run_cells[i] = advance_cell(LAYER, site, work.ends_step, GATES(sums, i), c[i], &carried[i]);
            if (OWN_CELL + i >= p.cells) run_cells[i].h = 0.0f;
        }
        if (HAS_H) FOR_PIECES {
            float4 outputs = PIECE_OF(run_cells) * cell_output_scale(scales, row_scales.of[which]);
            publish(work, h, PROJECTS ? p.pitch : h.width, which, PIECE_CHANNEL, outputs, PIECE_SIZE);
        }
#if RECORDS
        Site start = {work.direction, work.step, OWN_ROW, lengths[which], OWN_CELL};
        Slopes slopes[RUN];
        FOR_RUN slopes[i] = slopes_of(LAYER, start, i, GATES(sums, i), c[i], carried[i]);
        record_run(p, TAPE, start, work.ends_step, slopes, RUN);
#endif
        if (!HAS_C || work.step >= lengths[which]) continue;
        if (work.ends_step) STORE_SOME(f32, RUN, OF_RUN(run_cells, c), OWN_C);
        else STORE_SOME(f32, RUN, (float4)(carried[0], carried[1], carried[2], carried[3]), OWN_CARRIED);
    }
    signal_tile_done(pipeline, work);
    if (!work.ends_step) return;

    FOR_RUNS {
        Cell *run_cells = new[which][run];
        if (HAS_H && !PROJECTS) FOR_PIECES
            emit_outputs(LAYER, work, OWN_ROW, lengths[which], PIECE_CHANNEL, PIECE_OF(run_cells), PIECE_SIZE);
        if (!is_emitted(work.step, lengths[which])) continue;
        FOR_RUN emit_cell(LAYER, work.direction, OWN_ROW, opaque(OWN_CELL) + i, run_cells[i]);
    }
}
#endif

// Every four outputs pose as the gates of one cell.
INLINE void project_outputs(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work, int *patience) {
    Sums sums = start_as((global const float4 *)(proj_bias + work.direction * h.width + work.column * COLUMNS));
    await_rows(work, patience, gave_up);
    add_product(pipeline, work.tile, &sums, scales.proj, same_scales(scales.unprojected));
    FOR_RUNS FOR_RUN {
        int channel = 4 * (OWN_CELL + i);
        float4 sum = GATES(sums, i);
        float4 outputs = (float4)(project(p, channel, sum.x), project(p, channel + 1, sum.y),
                                  project(p, channel + 2, sum.z), project(p, channel + 3, sum.w));
        SET_GATES(sums, i, outputs);
        publish(work, h, h.width, which, channel, SPLIT ? outputs * scales.to_h : outputs, 4);
    }
    signal_tile_done(pipeline, work);
    FOR_RUNS FOR_RUN
        emit_outputs(LAYER, work, OWN_ROW, length_of(p, lens, OWN_ROW), 4 * (OWN_CELL + i), GATES(sums, i), 4);
}
