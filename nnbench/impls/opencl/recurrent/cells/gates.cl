// A cell that only stores its four sums, for --part=gemm and for a layer norm that follows in a launch of its own.
// They go where cn would, with the gates on the axis of time.

#define HAS_H 0
#define HAS_C 0

typedef struct { float4 gates; float c, h; } Cell;

INLINE Cell update_cell(LAYER_ARGUMENTS, Site site, float4 a, float c) {
    Cell new = {a, 0.0f, 0.0f};
    return new;
}

INLINE bool is_emitted(int step, int length) { return step < length; }

INLINE void emit_cell(LAYER_ARGUMENTS, int direction, int row, int cell, Cell new) {
    if (cell >= p.cells) return;
    WRITE(cn, 0, row, direction, cell, new.gates.x);
    WRITE(cn, 1, row, direction, cell, new.gates.y);
    WRITE(cn, 2, row, direction, cell, new.gates.z);
    WRITE(cn, 3, row, direction, cell, new.gates.w);
}
