# These hold for the GRU and the Elman network too. The fact `cells` counts four Elman channels as one.

# What the kernels may use.
# TENSOR: the tensor cores, where they suit the problem. A device without them emulates them slowly, for tests.
# WGMMA: Hopper's form of the tiled products.
# VECTOR: the vector route, which is for CPUs, in place of the GPU kernels' multiply-adds.
# WAITS: groups may wait for each other within a launch.
# REGISTERS: what a work-item has, in a group of 256.
# UNITS_PER_GROUP: the compute units that such a group takes. Intel counts each vector engine as one.
# Facts: type, batch, cells, ptx.
lstm:
  choices: {}
  gpu_choices: {REGISTERS: [128, 255], UNITS_PER_GROUP: [1, 2, 8, 16]}
  rules:
    - set: {TENSOR: 0, WGMMA: 0, VECTOR: 0, WAITS: 1, REGISTERS: 128, UNITS_PER_GROUP: 1}
    - {device: intel, set: {UNITS_PER_GROUP: 8}}
    - {device: amd, set: {REGISTERS: 255}}
    - {device: nvidia, set: {REGISTERS: 255}}
    - {device: cpu, set: {VECTOR: 1, WAITS: 0, UNITS_PER_GROUP: 1}}
    # llvmpipe silently ends any long loop, and Oclgrind runs a group's work-items one after another.
    - {device: llvmpipe, set: {WAITS: 0}}
    - {device: Oclgrind, set: {WAITS: 0}}
    - {when: {ptx: [80, 90]}, set: {TENSOR: 1}}
    - {when: {ptx: 90}, set: {WGMMA: 1}}

# The next two narrow the planner's choice, and the kernels explain them. TEAMS, CREWS and HELD_LINES are WARPGROUPS,
# CONSUMERS and HELD_KBLOCKS there, APART runs layer norm in update.cl, and FMA at 0 keeps to the tensor cores.
# A knob holds for the plans that have it, and a kernel's name set to 0 rules that kernel out.
# No choice may leave a problem of the same class without a plan.
# Facts: type, batch, cells, product (fma, mma or wgmma).
lstm_inputs:
  choices:
    TEAMS: [1, 2]
    CREWS: [1, 2]
    TILE_ROWS: [32, 64, 128]
    COLUMNS: [32, 64, 128]
    OWN_ROWS: [2, 4, 8]
  rules: []

lstm_recurrence:
  choices:
    SOLO: [0]
    RESIDENT: [0]
    FUSED: [0, 1]
    STEPWISE: [1]
    APART: [1]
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
  rules: []

# vector/vector.cl explains WIDTH, GROUP, ROWS and GATES.
# TILES: tiles of rows that a group takes in the product of the inputs.
# STEPWISE: groups share the cells, with a launch for each step; else each takes whole rows through all steps.
# Facts: weights (in R), work (multiplications in a step), rows_per_unit, lanes (floats in the device's vectors).
lstm_vector:
  choices: {ROWS: [4, 6, 8], GATES: [1, 2, 4], TILES: [1, 8], STEPWISE: [0, 1]}
  rules:
    - set: {WIDTH: 1, GROUP: 32, ROWS: 4, GATES: 4, TILES: 1, GROUPS_PER_UNIT: 16, STEPWISE: 1}
    - {when: {work: [0, 65536]}, set: {STEPWISE: 0}}
    - {device: cpu, set: {WIDTH: 16, GROUP: 1, ROWS: 6, GATES: 1, TILES: 8, GROUPS_PER_UNIT: 1}}
    - {device: cpu, when: {lanes: 16}, set: {GATES: 4}}
    - {device: cpu, when: {work: [0, 2000000]}, set: {STEPWISE: 0}}
    - {device: cpu, when: {weights: [0, 1500000], rows_per_unit: [2, .inf]}, set: {STEPWISE: 0}}
