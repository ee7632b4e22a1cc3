// The backward pass on the vector route, with every option. One program serves all cells and types, since the weights
// are packed as f32 and the cells' slopes are on the tape. The defines are those of the forward pass.

#define T f32
#define TRAINS 1
#define SPAN 4
#define LANES WIDTH
#define STEP_KIND tape.kind
#define HAS_PEEPHOLES tape.peephole_terms
#define HAS_ATTENTION tape.attends
#include "../recurrent/layer.cl"
#include "cell.cl"
typedef Lanes Floats;
#include "../recurrent/vector/product.cl"
#include "norm.cl"

// out = x times the weights, for each direction.
kernel void multiply_matrices(global float *x, int x_pitch, int rows, Weights w, int depth, global float *out,
                              int out_pitch) {
    int direction = get_group_id(2);
    Matrix left = nth(x, direction, rows, x_pitch);
    multiply_panel(left, w, depth, nth(out, direction, rows, out_pitch), direction, get_group_id(1), share_of(rows, 0));
}

// Of a step. A projection and a GRU of two rounds have an inner product, which OPEN makes the operand of.
// Under a layer norm, UPDATE is the first of three passes over a row.
enum { PRODUCT, OPEN, INNER_PRODUCT, UPDATE, OUTPUT_NORM, OTHER_NORMS, PHASES };

// `sums` are the product of R with the later step's gradients.
INLINE void open_step(TAPE_ARGUMENTS, Spot spot, global const float *sums) {
    Lanes of_h = LOAD_LANES(own_diff_h(TAPE, spot));
    if (spot.step < tape.steps - 1) of_h += LOAD_LANES(sums + spot.channel);
    if (spot.step < 0) {
        store_diff_h0(TAPE, spot, of_h);
    } else if (STEP_KIND == TWO_ROUND_GRU_STEP) {
        spot.opens_step = true;
        if (spot.channel < tape.pitch) store_gradients(TAPE, spot, step_back(TAPE, spot, recall(TAPE, spot), of_h));
    } else {
        if (tape.unclipped) of_h = LOAD_LANES(plane_at(TAPE, spot, tape.unclipped)) != 0.0f ? of_h : (Lanes)0.0f;
        STORE_LANES(of_h, own_diff_h(TAPE, spot));
    }
}

// Runs the phases from `first` up to `end`, counted from the last step on, and shares them out as the forward pass
// does. The product takes `depth` values of each row of diff_sums, from `skipped` on.
kernel void recur_backward(TAPE_ARGUMENTS, global const float *gain, Weights r, int skipped, int depth,
                           global float *all_sums, Weights inner, int inner_depth, global float *all_inner_sums,
                           int inner_pitch, int first, int end) {
    int direction = get_group_id(2);
    Range rows = share_of(tape.rows, 1);
    Matrix sums = nth(all_sums, direction, tape.rows, tape.h_pitch);
    Matrix inner_sums = nth(all_inner_sums, direction, tape.rows, inner_pitch);
    for (int phase = first; phase < end; phase++, group_barrier()) {
        int step = tape.steps - 1 - phase / PHASES;
        int kind = phase % PHASES;
        Range panels = share_of((kind <= OPEN ? tape.h_pitch : inner_pitch) / SPAN / BLOCK, 0);
        Matrix now = {diff_sums + place_on_tape(tape, direction, max(step, 0), 0, tape.diff_size), tape.diff_size};
        Matrix later = {diff_sums + place_on_tape(tape, direction, step + 1, 0, now.pitch) + skipped, now.pitch};
        Matrix outputs = {diff_h_at(TAPE, direction, step, 0), tape.h_pitch};
        // To and fro, as in the forward pass.
        for (int i = panels.first; i < panels.end; i++) {
            int panel = step & 1 ? panels.end - 1 - i + panels.first : i;
            if (kind == PRODUCT && step < tape.steps - 1) multiply_panel(later, r, depth, sums, direction, panel, rows);
            if (kind == INNER_PRODUCT && inner)
                multiply_panel(tape.unprojected ? outputs : now, inner, inner_depth, inner_sums, direction, panel, rows);
        }
        if (kind == PRODUCT || kind == INNER_PRODUCT || (kind > UPDATE && !gain)) continue;
        int first_channel = FIRST_CELL(panels.first * SPAN);
        int end_channel = min(panels.end * SPAN * BLOCK, kind == OPEN ? tape.h_pitch : tape.pitch);
        for (int row = rows.first; row < rows.end; row++) {
            Spot spot = {direction, step, row, first_channel, is_live_at(TAPE, step, row)};
            if (kind == OUTPUT_NORM) unnormalise(TAPE, spot, gain, OUTPUT_GATE, 4);
            if (kind == OTHER_NORMS) unnormalise(TAPE, spot, gain, INPUT_GATE, OUTPUT_GATE);
            global const float *of_h = inner ? inner_sums.values + row * inner_pitch : outputs.values + row * outputs.pitch;
            for (; spot.channel < end_channel; spot.channel += BLOCK) {
                if (kind == OPEN) open_step(TAPE, spot, sums.values + row * sums.pitch);
                else if (gain) update_around_norms(TAPE, spot, kind - UPDATE, LOAD_LANES(of_h + spot.channel));
                else store_gradients(TAPE, spot, step_back(TAPE, spot, recall(TAPE, spot), LOAD_LANES(of_h + spot.channel)));
            }
        }
    }
}
