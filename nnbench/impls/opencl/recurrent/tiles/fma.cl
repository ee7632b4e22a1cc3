// A k-block's product in standard OpenCL: outer products into a tile of registers.
//
// A vector of the rows holds four values of k, and a vector of the weights the four gates of a cell. The weights lie
// as [k][cell], with the cells in the order in which the lanes read them. So no load has a bank conflict.

INLINE void multiply_stage(local const uint4 *rows, local const uint4 *weights, float *sums, float *unused) {
    local const float4 *own_rows = (local const float4 *)rows + 8 * own_row(0);
    local const float4 *own_weights = (local const float4 *)weights + warp_first_cell() + lane_across();
    // The whole k-block would overflow the instruction cache.
    _Pragma("unroll 4") for (int vector = 0; vector < KBLOCK / 4; vector++) {
        float values[OWN_ROWS][4];
        FOR_OWN_ROWS {
            float4 four = own_rows[8 * 8 * which + (vector ^ lane_down())];
            values[which][0] = four.x;
            values[which][1] = four.y;
            values[which][2] = four.z;
            values[which][3] = four.w;
        }
        UNROLL for (int k = 0; k < 4; k++)
            UNROLL for (int cell = 0; cell < OWN_CELLS; cell++) {
                float4 gates = own_weights[(4 * vector + k) * (COLUMNS / 4) + 4 * cell];
                FOR_OWN_ROWS store_gates(load_gates(sums, which, cell) + gates * values[which][k], sums, which, cell);
            }
    }
}
