// The backward pass as a recurrence of the forward kernels. It poses as an Elman network with one more step than the
// layer has rounds. Its weights are R transposed, so its four sums are the gradients of four channels of h. What it
// hands on is wider: the gradients of all sums that R takes part in, gate after gate.
//
// HAS_PROJECTION  a step has two rounds. The first gives the gradient of the projected h, and hands it on after the
//                 gates. There the weights are the projection's, transposed, so the second round gives that of the
//                 cells' outputs. Each round hands on zeros in the other's place.

#define LANES 4
#include "cell.cl"

#define STEP_ROUNDS (STEP_KIND == TWO_ROUND_GRU_STEP || HAS_PROJECTION ? 2 : 1)
#define FOR_HANDED_GATES UNROLL for (int gate = 0; gate < (IS_GRU ? 3 : SUMS_OF_CELL + HAS_PROJECTION); gate++)

// A padding row has no cell, but publishes zeros. Its spot is in the last row, so that any address is valid.
typedef struct { Spot spot; bool has_cell; } Turn;

INLINE Turn turn_at(TAPE_ARGUMENTS, int direction, int round, int row, int channel) {
    Spot spot = {direction, tape.steps - 1 - round / STEP_ROUNDS, min(row, tape.rows - 1), channel};
    spot.is_live = row < tape.rows && is_live_at(TAPE, spot.step, spot.row);
    spot.opens_step = STEP_ROUNDS == 2 && round % 2 == 0;
    return (Turn){spot, row < tape.rows};
}

// The forward pass wrote the records long ago, so they are in memory, and not in the cache.
INLINE void prefetch_step(TAPE_ARGUMENTS, Spot spot) {
    UNROLL for (int plane = 0; plane < SLOPES; plane++) prefetch_to_cache(plane_at(TAPE, spot, plane));
    prefetch_to_cache(own_diff_h(TAPE, spot));
}

INLINE float4 whole_diff_h(Spot spot, Recalled recalled, float4 sums) {
    return STEP_ROUNDS == 2 && !spot.opens_step ? sums : sums + recalled.diff_h;
}

// For a GRU the gates are those of R: update, reset and new.
INLINE float4 handed_back(const Tape tape, Spot spot, float4 of_h, Gradients g, int gate) {
    if (HAS_PROJECTION) {
        bool is_h = gate == SUMS_OF_CELL;
        spot.is_live &= spot.opens_step == is_h;
        return if_live(tape, spot, is_h ? of_h : g.of_sum[gate % SUMS_OF_CELL]);
    }
    int sum = IS_GRU ? gate + UPDATE_GATE : gate;
    if (STEP_ROUNDS == 2) {
        bool is_new = sum == AFTER_RESET;
        spot.is_live &= spot.opens_step == is_new;
        sum = is_new ? NEW_GATE : sum;
    }
    return if_live(tape, spot, g.of_sum[sum]);
}

INLINE void finish_turn(TAPE_ARGUMENTS, Turn turn, float4 of_h, Gradients g) {
    if (!turn.has_cell) return;
    if (turn.spot.step < 0) store_diff_h0(TAPE, turn.spot, of_h);
    else if (HAS_PROJECTION && turn.spot.opens_step) STORE_LANES(of_h, own_diff_h(TAPE, turn.spot));
    else store_gradients(TAPE, turn.spot, g);
}
