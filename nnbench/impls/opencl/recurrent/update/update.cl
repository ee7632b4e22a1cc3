// The cell update as a launch of its own, from gates in memory: for --part=elt, and for a layer norm that the
// resident recurrence cannot hold.
//
// NORMALISES  a group takes a whole row, so the norm's sums need no other group; otherwise any groups share a row
// SUB_GROUPS  the device has sub-groups, of whatever width

#include "../layer.cl"
#include "../cells/cell.cl"
#include "../instructions.cl"
#include "../preparing.cl"

#define ROW ((int)get_group_id(0))
#define DIRECTION ((int)get_group_id(2))
#define FOR_OWN_CELLS(count) \
    for (int cell = get_group_id(1) * ITEMS + get_local_id(0); cell < (count); cell += get_num_groups(1) * ITEMS)

// The compiler offers cl_khr_subgroups only from OpenCL C 2.0 on.
#if SUB_GROUPS && !PTX && (defined(cl_intel_subgroups) || defined(__opencl_c_subgroups) || \
                   defined(cl_khr_subgroups) && __OPENCL_C_VERSION__ >= 200)
#define SUB_GROUP_SUM sub_group_reduce_add
#define SUB_GROUP_COUNT get_num_sub_groups()
#define SUB_GROUP get_sub_group_id()
#define IS_FIRST_LANE (get_sub_group_local_id() == 0)
#elif PTX
INLINE float warp_sum(float value) {
    UNROLL for (int bit = 1; bit < 32; bit *= 2) value += as_float(shuffle_xor(as_uint(value), bit));
    return value;
}
#define SUB_GROUP_SUM warp_sum
#define SUB_GROUP_COUNT (ITEMS / 32)
#define SUB_GROUP (get_local_id(0) / 32)
#define IS_FIRST_LANE (get_local_id(0) % 32 == 0)
#else
#define SUB_GROUP_SUM(value) (value)
#define SUB_GROUP_COUNT ITEMS
#define SUB_GROUP get_local_id(0)
#define IS_FIRST_LANE true
#endif
#define FAN_IN 8  // partial sums that a work-item adds between two barriers

INLINE float4 sub_group_sums(float4 v) {
    return (float4)(SUB_GROUP_SUM(v.x), SUB_GROUP_SUM(v.y), SUB_GROUP_SUM(v.z), SUB_GROUP_SUM(v.w));
}

INLINE float8 group_sum(float8 own, local float8 *parts) {
    uint item = get_local_id(0);
    own = (float8)(sub_group_sums(own.lo), sub_group_sums(own.hi));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (IS_FIRST_LANE) parts[SUB_GROUP] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint count = SUB_GROUP_COUNT; count > 1; count = (count + FAN_IN - 1) / FAN_IN) {
        uint adders = (count + FAN_IN - 1) / FAN_IN;
        if (item < adders) {
            float8 sum = 0.0f;
            for (uint part = item; part < count; part += adders) sum += parts[part];
            parts[item] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return parts[0];
}

typedef struct { float4 mean, reciprocal_deviation; } Moments;

// `own` holds the work-item's sums for each gate, and then its sums of squares.
INLINE Moments moments_of(const Layer p, float8 own, local float8 *parts) {
    float8 means = group_sum(own, parts) / (float)p.cells;
    Moments moments = {means.lo, rsqrt(max(means.hi - means.lo * means.lo, (float4)0.0f) + LN_EPS)};
    return moments;
}

// A value for each gate of a cell, from [direction][gate][cell].
INLINE float4 by_gate(const Layer p, global const float *values, int cell) {
    values += 4 * DIRECTION * p.pitch + cell;
    return (float4)(values[0], values[p.pitch], values[2 * p.pitch], values[3 * p.pitch]);
}

// `gates` has the gates on the axis of time, and `order` tells where i, f, z and o are.
#define STEP_ARGUMENTS \
    LAYER_ARGUMENTS, global const void *c0, global const void *gates, const View gate_view, int4 order, \
    global const float *gain, int step
#define STEP LAYER, c0, gates, gate_view, order, gain, step
#define GATE(index) read_at(gates, gate_view.type, place_in(gate_view, index, ROW, DIRECTION, cell))

INLINE float old_c(STEP_ARGUMENTS, int cell) {
    return step ? *cell_state(p, cells, DIRECTION, ROW, cell) : READ(c0, 0, ROW, DIRECTION, cell);
}

// With the peepholes of i and f.
INLINE float4 sums_of(STEP_ARGUMENTS, int cell) {
    float4 u = (float4)(GATE(order.x), GATE(order.y), GATE(order.z), GATE(order.w));
    if (PEEPS) u.xy += peepholes_of(p, peep, DIRECTION, cell).xy * old_c(STEP, cell);
    return u;
}

INLINE float4 normalised(STEP_ARGUMENTS, int cell, float4 u, Moments moments) {
    if (!NORMALISES) return u;
    return (u - moments.mean) * moments.reciprocal_deviation * by_gate(p, gain, cell) + by_gate(p, bias, cell);
}

// The first half of the update. It leaves the output gate's sum, with its peephole, in `u_o`.
INLINE Cell new_c(STEP_ARGUMENTS, int cell, Moments moments, float *u_o) {
    float4 u = sums_of(STEP, cell);
    float4 a = normalised(STEP, cell, u, moments);
    Cell new = update_c(p, DIRECTION, a.x, a.y, a.z, old_c(STEP, cell));
    *u_o = PEEPS ? u.w + peepholes_of(p, peep, DIRECTION, cell).z * new.c : u.w;
    return new;
}

// A row that has ended counts as zeros. The output gate's peephole needs the new c, and so a second pass.
INLINE Moments moments_of_row(STEP_ARGUMENTS, int cell_count, local float8 *parts) {
    float8 own = 0.0f;
    FOR_OWN_CELLS(cell_count) {
        float4 u = sums_of(STEP, cell);
        own += (float8)(u, u * u);
    }
    Moments moments = moments_of(p, own, parts);
    if (!PEEPS) return moments;
    own = 0.0f;
    FOR_OWN_CELLS(cell_count) {
        float u_o;
        new_c(STEP, cell, moments, &u_o);
        own.s37 += (float2)(u_o, u_o * u_o);
    }
    Moments second = moments_of(p, own, parts);
    moments.mean.w = second.mean.w;
    moments.reciprocal_deviation.w = second.reciprocal_deviation.w;
    return moments;
}

// The cells' outputs go to the operand `out` too, times `out_scale`, unless there is no workspace.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void update(STEP_ARGUMENTS, global ushort *workspace, const OperandLayout out, float out_scale) {
    int length = length_of(p, lens, ROW);
    int cell_count = step < length ? p.cells : 0;
    Moments moments = {0};
#if NORMALISES
    local float8 parts[PTX ? ITEMS / 32 : ITEMS];
    moments = moments_of_row(STEP, cell_count, parts);
#endif
    FOR_OWN_CELLS(p.pitch) {
        float h = 0.0f;
        if (cell < cell_count) {
            float u_o;
            Cell new = new_c(STEP, cell, moments, &u_o);
            new = compute_h(p, DIRECTION, new, normalised(STEP, cell, u_o, moments).w);
            h = new.h;
            if (step + 1 < length) *cell_state(p, cells, DIRECTION, ROW, cell) = new.c;
            else emit_cell(LAYER, DIRECTION, ROW, cell, new);
        }
        if (!PROJECTS) emit_output(LAYER, DIRECTION, step, ROW, length, cell, h);
        if (!workspace) continue;
        uint row = row_in(out, DIRECTION, 0, ROW);
        long at = place_in_operand(out, row, cell, 0);
        store_operand(h * out_scale, workspace + out.values + at, (long)place_in_operand(out, row, cell, SPLIT) - at);
    }
}
