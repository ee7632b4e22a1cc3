// The Elman cell. It has one gate, so four neighbouring channels pose as the sums of one cell.
//
// RECTIFIES  its activation is relu, which is as common here as tanh

#define HAS_H 1
#define HAS_C 0

INLINE Floats elman_h(const Layer p, int direction, Floats a) {
    return activate(ACTIVATION(candidate), RECTIFIES ? RELU : TANH, clipped(a, p.clip));
}

#if WIDTH == 1
typedef struct { float4 h; float c; } Cell;

// Padding is zero.
INLINE float channel_h(const Layer p, Site site, int output, float a) {
    float h = elman_h(p, site.direction, a);
    return 4 * site.cell + output < p.outputs ? h : 0.0f;
}

INLINE Cell update_cell(LAYER_ARGUMENTS, Site site, float4 a, float c) {
    Cell new = {(float4)(channel_h(p, site, 0, a.x), channel_h(p, site, 1, a.y), channel_h(p, site, 2, a.z),
                         channel_h(p, site, 3, a.w))};
    return new;
}

INLINE bool is_emitted(int step, int length) { return step == length - 1; }

INLINE void emit_cell(LAYER_ARGUMENTS, int direction, int row, int cell, Cell new) {}
#endif
