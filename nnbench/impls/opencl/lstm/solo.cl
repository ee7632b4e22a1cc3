// The recurrence where one group's registers hold all of R. h passes through local memory, and no group waits for
// another. 16-bit types only, with no projection.
//
// Each of WARPS warps owns 16 cells, over all CHUNKS chunks of h. A group takes two rows, and repeats them across the
// operand's eight columns. So four lanes get the sums of the same two cells and rows, and each updates one of them.

#include "recurrence.cl"

#define ITEMS (32 * WARPS)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 states[2][CHUNKS][2][4];  // by turn, chunk, row and lane
    local uint8 lanes[HOPPER ? 1 : ITEMS];
    uint item = get_local_id(0), direction = get_group_id(2), own_row = item % 2, octet = item / 2 % 2;
    int row = min(2 * (int)get_group_id(0) + (int)own_row, p.rows - 1), length = length_of(p, lens, row);
    int cell = item / 32 * 16 + 8 * octet + item % 32 / 4;
    bool repeated = row % 2 != own_row;

    uint4 held[CHUNKS * 8];
    global const uint4 *packed = (global const uint4 *)r + (direction * WARPS + item / 32) * CHUNKS * 8 * 32 + item % 32;
    UNROLL for (int at = 0; at < CHUNKS * 8; at++) held[at] = packed[at * 32];
    local ushort *own_h = (local ushort *)states[0][cell / CHUNK][own_row] + cell % CHUNK;
    *own_h = h[place_in_chunks(direction * padded_rows + row, cell, 0, h_width)];
    float c = *cell_state(p, cells, direction, row, cell);
    Four input = *input_gates(p, from_input, direction, 0, row, length, cell);

    for (int step = 0; step < p.steps; step++) {
        Four next = *input_gates(p, from_input, direction, min(step + 1, p.steps - 1), row, length, cell);
        barrier(CLK_LOCAL_MEM_FENCE);
        float sums[2][8] = {0};
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            uint4 b = states[step & 1][chunk][item / 4 % 2][item % 4];
            UNROLL for (int at = 0; at < 8; at++)
                warp_product(sums[at / 2 % 2] + at % 2 * 4, held[8 * chunk + at], at < 4 ? b.lo : b.hi, lanes);
        }
#define GATE(i) (octet ? own_row ? sums[1][2 * i + 1] : sums[1][2 * i] : own_row ? sums[0][2 * i + 1] : sums[0][2 * i])
        Cell new = advance(p, peep, direction, cell, (float4)(GATE(0), GATE(1), GATE(2), GATE(3)) + WIDEN_FOUR(input), c);
        own_h[step & 1 ? 0 : CHUNKS * 2 * CHUNK] = NARROW(T, 1, cell < p.cells ? new.h : 0.0f);
        c = new.c, input = next;
        if (repeated) continue;
        emit_output(LAYER, direction, step, row, length, cell, new.h);
        if (step == length - 1) emit_cell(LAYER, direction, row, cell, new.i, new.f, new.o, new.c);
    }
}
