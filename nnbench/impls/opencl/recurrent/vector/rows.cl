// Each cell's update of some blocks of one row, from R h in `sums` and W x in `from_input` to `h`.

#define ROW_ARGUMENTS \
    LAYER_ARGUMENTS, global const float *gain, Site site, bool ends_step, Range blocks, \
    global const float *from_input, global float *sums, global float *h AND_TAPE_ARGUMENTS
// Of one gate at `cell`.
#define OF_GATE(values, gate) LOAD_FLOATS((values) + (gate) * p.pitch + cell)

#if CELL == LSTM_CELL
// Layer norm, where the group holds all cells, and the bias.
OUT_OF_LINE void finish_gate(global float *u, global const float *gain, global const float *bias,
                             int cells, int first_block, int end_block) {
    float mean = 0.0f;
    float squares = 0.0f;
    if (gain) {
        group_barrier();
        for (int cell = 0; cell < cells; cell++) mean += u[cell];
        mean /= cells;
        for (int cell = 0; cell < cells; cell++) squares += (u[cell] - mean) * (u[cell] - mean);
        group_barrier();
    }
    for (int cell = FIRST_CELL(first_block); cell < end_block * BLOCK; cell += BLOCK) {
        Floats a = LOAD_FLOATS(u + cell);
        if (gain) a = (a - mean) * rsqrt(squares / cells + LN_EPS) * LOAD_FLOATS(gain + cell);
        STORE_FLOATS(a + LOAD_FLOATS(bias + cell), u + cell);
    }
}

// Layer norm needs all of a gate at once, hence the passes.
INLINE void update_row(ROW_ARGUMENTS) {
    int direction = site.direction;
    int pitch = p.pitch;
    int first = FIRST_CELL(blocks.first);
    int end = blocks.end * BLOCK;
    global float *c = cell_state(p, cells, direction, site.row, 0);
    _Pragma("nounroll") for (int gate = 0; gate < 4; gate++) {
        for (int cell = first; cell < end; cell += BLOCK) {
            global float *at = sums + cell;
            Floats old = LOAD_FLOATS(c + cell);
            Floats u = LOAD_FLOATS(at + gate * pitch) + LOAD_FLOATS(from_input + gate * pitch + cell);
            if (gate == 3) {  // its peephole sees the new c
                Floats a_i = LOAD_FLOATS(at);
                Floats a_f = LOAD_FLOATS(at + pitch);
                Floats a_z = LOAD_FLOATS(at + 2 * pitch);
                Cell new = update_c(p, direction, a_i, a_f, a_z, old);
                RECORD(record_c(p, TAPE, site, cell, a_i, a_f, a_z, old);)
                STORE_FLOATS(new.i, at);
                STORE_FLOATS(new.f, at + pitch);
                STORE_FLOATS(new.c, c + cell);
                old = new.c;
            }
            if (peep && gate != 2) u += LOAD_FLOATS(peep + (direction * 3 + min(gate, 2)) * pitch + cell) * old;
            STORE_FLOATS(u, at + gate * pitch);
            RECORD(if (gain) record(TAPE, site, cell, tape.unnormalised + gate, u);)
        }
        int vector = (direction * 4 + gate) * pitch;
        finish_gate(sums + gate * pitch, gain ? gain + vector : 0, bias + vector, p.cells, blocks.first, blocks.end);
    }
    for (int cell = first; cell < end; cell += BLOCK) {
        Cell new = compute_h(p, direction, (Cell){.c = LOAD_FLOATS(c + cell)}, LOAD_FLOATS(sums + 3 * pitch + cell));
        RECORD(record_h(p, TAPE, site, cell, LOAD_FLOATS(c + cell), OF_GATE(sums, 3), new.h);)
        STORE_FLOATS(new.o, sums + 3 * pitch + cell);
        STORE_FLOATS(new.h, h + cell);
        _Pragma("nounroll") for (int at = cell; site.step == site.length - 1 && at < cell + WIDTH; at++)
            emit_last_step(LAYER, direction, site.row, at, sums[at], sums[pitch + at], sums[3 * pitch + at], c[at]);
    }
}
#elif CELL == GRU_CELL
// The sums of the update gate stay in their place from the first of two rounds.
INLINE void update_row(ROW_ARGUMENTS) {
    global float *c = cell_state(p, cells, site.direction, site.row, 0);
    global const float *own_bias = bias + site.direction * (ROUNDS == 1 ? 4 : 3) * p.pitch;
    for (int cell = FIRST_CELL(blocks.first); cell < blocks.end * BLOCK; cell += BLOCK) {
        Floats old = LOAD_FLOATS(c + cell);
        Floats r = 0.0f;
        if (ROUNDS == 1 || !ends_step)
            r = gate_of(p, site.direction, OF_GATE(sums, 1) + OF_GATE(from_input, 1) + OF_GATE(own_bias, 1));
        if (!ends_step) {
            STORE_FLOATS(r * old, h + cell);
            continue;
        }
        Floats a_u = OF_GATE(sums, 0) + OF_GATE(from_input, 0) + OF_GATE(own_bias, 0);
        Floats from_h = ROUNDS == 1 ? r * (OF_GATE(sums, 2) + OF_GATE(own_bias, 3)) : OF_GATE(sums, 2);
        Floats new = blend(LAYER, site, a_u, OF_GATE(from_input, 2) + OF_GATE(own_bias, 2) + from_h, old);
#if RECORDS
        Floats a_r = OF_GATE(sums, 1) + OF_GATE(from_input, 1) + OF_GATE(own_bias, 1);
        Floats before_reset = ROUNDS == 1 ? OF_GATE(sums, 2) + OF_GATE(own_bias, 3) : from_h;
        record_gru(LAYER, TAPE, site, cell, a_u, a_r, OF_GATE(from_input, 2) + OF_GATE(own_bias, 2), before_reset, old);
#endif
        STORE_FLOATS(new, c + cell);
        STORE_FLOATS(new, h + cell);
    }
}
#elif CELL == ELMAN_CELL
INLINE void update_row(ROW_ARGUMENTS) {
    global const float *own_bias = bias + site.direction * p.pitch;
    for (int cell = FIRST_CELL(blocks.first); cell < blocks.end * BLOCK; cell += BLOCK) {
        Floats a = OF_GATE(sums, 0) + OF_GATE(from_input, 0) + OF_GATE(own_bias, 0);
        RECORD(record(TAPE, site, cell, 0, elman_slope(p, site.direction, a));)
        STORE_FLOATS(elman_h(p, site.direction, a), h + cell);
    }
}
#endif
