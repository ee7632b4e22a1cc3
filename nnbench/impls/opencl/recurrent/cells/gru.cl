// The GRU's cell. Its sums are those of the update gate, of the reset gate, of W_n x and of R_n h. Its c is its own h.
// With two ROUNDS the reset gate acts before the product with R_n, and with one after it.
//
// ATTENDS  there may be an attention

#define HAS_H 1
#define HAS_C 1

INLINE Floats gate_of(const Layer p, int direction, Floats a) {
    return activate(ACTIVATION(gates), SIGMOID, clipped(a, p.clip));
}

// The new h, from the sums of the update gate and of the candidate.
INLINE Floats blend(LAYER_ARGUMENTS, Site site, Floats a_u, Floats a_n, Floats h) {
    int direction = site.direction;
    Floats u = gate_of(p, direction, a_u);
    if (ATTENDS && attention && site.step < site.length) {
        ulong at = wide_product(time_of(p, direction, site.step, site.length), p.rows) + site.row;
        u *= 1.0f - LOAD(T, 1, attention + at);
    }
    Floats n = activate(ACTIVATION(candidate), TANH, clipped(a_n, p.clip));
    return u * h + (1.0f - u) * n;
}

#if WIDTH == 1
typedef struct { float c, h; } Cell;

INLINE Cell open_cell(const Layer p, Site site, float4 a, float c) {
    Cell opened = {c, gate_of(p, site.direction, a.y) * c};
    return opened;
}

// W has zeros for the fourth sum, and R for the third. So an infinity in one of these sums makes the other a NaN.
INLINE Cell update_cell(LAYER_ARGUMENTS, Site site, float4 a, float c) {
    float from_x = isinf(a.w) ? 0.0f : a.z;
    float from_h = isinf(a.z) ? 0.0f : a.w;
    if (ROUNDS == 1) from_h *= gate_of(p, site.direction, a.y);
    float h = blend(LAYER, site, a.x, from_x + from_h, c);
    Cell new = {h, h};
    return new;
}

INLINE bool is_emitted(int step, int length) { return step == length - 1; }

INLINE void emit_cell(LAYER_ARGUMENTS, int direction, int row, int cell, Cell new) {}
#endif
