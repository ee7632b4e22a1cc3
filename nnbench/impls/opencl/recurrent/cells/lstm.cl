// The LSTM's cell.
//
// PEEPS    there are peepholes
// SCRATCH  there may be a scratch output, whose gates and addresses take registers

#define HAS_H 1
#define HAS_C 1
#define LN_EPS 1e-8f

enum { UNCOUPLED, CIFG, ONNX, CLDNN };

typedef struct { Floats i, f, o, c, h; } Cell;

// The first half of the update gives i, f and the new c.
INLINE Cell update_c(const Layer p, int direction, Floats a_i, Floats a_f, Floats a_z, Floats c) {
    Floats i = activate(ACTIVATION(gates), SIGMOID, clipped(a_i, p.clip));
    Floats f = activate(ACTIVATION(gates), SIGMOID, clipped(a_f, p.clip));
    Floats z = activate(ACTIVATION(candidate), TANH, clipped(a_z, p.clip));
    int couple = EXTRAS ? p.couple : UNCOUPLED;
    Cell cell;
    cell.i = couple == CIFG ? 1.0f - f : couple == CLDNN ? i * (1.0f - a_f) : i;
    cell.f = couple == ONNX ? 1.0f - i : f;
    cell.c = clipped(cell.f * c + cell.i * z, p.cell_clip);
    return cell;
}

// The second half gives o, and h before any projection.
INLINE Cell compute_h(const Layer p, int direction, Cell cell, Floats a_o) {
    cell.o = activate(ACTIVATION(gates), SIGMOID, clipped(a_o, p.output_gate_clip));
    cell.h = cell.o * activate(ACTIVATION(cell), TANH, cell.c);
    return cell;
}

// Writes one cell of a row's last step to cn and to the scratch buffer.
INLINE void emit_last_step(LAYER_ARGUMENTS, int direction, int row, int cell, float i, float f, float o, float c) {
    if (cell >= p.cells) return;
    if (cn) WRITE(cn, 0, row, direction, cell, c);
    if (!SCRATCH || !scratch) return;
    int parts = p.couple == CIFG ? 3 : 4;
    global STORED(T) *last = (global STORED(T) *)scratch + wide_product((row + 1) * parts - 1, p.cells) + cell;
    STORE(T, 1, o, last);
    STORE(T, 1, f, last - p.cells);
    STORE(T, 1, c, last - 2 * p.cells);
    if (parts == 4) STORE(T, 1, i, last - 3 * p.cells);
}

#if WIDTH == 1
// The peepholes' weights for i, f and o.
INLINE float3 peepholes_of(const Layer p, global const float *peep, int direction, int cell) {
    peep += 3 * direction * p.pitch + cell;
    return (float3)(peep[0], peep[p.pitch], peep[2 * p.pitch]);
}

// `a` holds the gates i, f, z and o.
INLINE Cell update_cell(LAYER_ARGUMENTS, Site site, float4 a, float c) {
    float3 peepholes = PEEPS ? peepholes_of(p, peep, site.direction, site.cell) : 0.0f;
    if (PEEPS) a.xy += peepholes.xy * c;
    Cell new = update_c(p, site.direction, a.x, a.y, a.z, c);
    return compute_h(p, site.direction, new, PEEPS ? a.w + peepholes.z * new.c : a.w);
}

INLINE bool is_emitted(int step, int length) { return step == length - 1; }

INLINE void emit_cell(LAYER_ARGUMENTS, int direction, int row, int cell, Cell new) {
    emit_last_step(LAYER, direction, row, cell, new.i, new.f, new.o, new.c);
}
#endif
