// The backward cell in the resident recurrence.

// These loads are on their way while the group waits for the step before.
INLINE Recalled recall_early(TAPE_ARGUMENTS, Turn turn) {
    if (!UPDATES || !turn.has_cell) return (Recalled){0};
    Spot coming = turn.spot;
    coming.step = max(coming.step - 1, -1);
    prefetch_step(TAPE, coming);
    return recall(TAPE, turn.spot);
}

// `out` is the place of the first gate's gradients in the next operand.
INLINE void update_backward(TAPE_ARGUMENTS, Turn turn, Recalled recalled, float4 sums, global ushort *out) {
    float4 of_h = whole_diff_h(turn.spot, recalled, sums);
    Gradients g = step_back(TAPE, turn.spot, recalled, of_h);
    uint gate_stride = place_in_chunks(0, tape.pitch, 0, 0);
    FOR_HANDED_GATES publish_outputs(handed_back(tape, turn.spot, of_h, g, gate), out + gate * gate_stride);
    finish_turn(TAPE, turn, of_h, g);
}
