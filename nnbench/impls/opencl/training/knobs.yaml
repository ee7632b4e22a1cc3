# The backward recurrence has the knobs of lstm_recurrence, except that it is never solo or fused. It poses as an Elman
# network, so the fact `cells` counts four channels as one. K_PARTS groups share the k of a streamed tile.
# Facts: type, batch, cells, product (fma, mma or wgmma).
lstm_backward:
  choices:
    RESIDENT: [0]
    STEPWISE: [1]
    FMA: [0]
    CELLS: [4, 8, 16, 32]
    WARPS: [2, 4, 8]
    BAND: [1, 2, 4, 8]
    TILES: [1, 2]
    TEAMS: [1, 2, 3]
    TILE_ROWS: [32, 64, 128]
    COLUMNS: [32, 64, 128]
    OWN_ROWS: [1, 2, 4, 8]
    OWN_CELLS: [2, 4]
    LAPS: [0]
    HELD_LINES: [0]
    K_PARTS: [1, 2, 4, 8]
  rules: []

# The products that give the gradients of x and of the weights have the knobs of lstm_inputs.
# Facts: type, rows, columns, depth, product.
lstm_gradients:
  choices:
    TEAMS: [1, 2, 3, 4]
    CREWS: [1, 2]
    TILE_ROWS: [32, 64, 128]
    COLUMNS: [32, 64, 128]
    OWN_ROWS: [2, 4, 8]
  rules: []

# The kernels that only move values.
# GROUP: work-items that each take eight weights, or a line of a transposed operand.
# ROW_GROUP: work-items that share a row of channels.
lstm_moving:
  choices: {}
  gpu_choices: {GROUP: [128, 256], ROW_GROUP: [32, 64, 128]}
  rules:
    - set: {GROUP: 128, ROW_GROUP: 64}
    - {device: cpu, set: {GROUP: 64, ROW_GROUP: 1}}
