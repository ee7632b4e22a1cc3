# vector.cl explains WIDTH, GROUP, ROWS and GATES.
# TILES: tiles of rows that a group takes in the product of the inputs.
# STEPWISE: groups share the cells, with a launch for each step; else each takes whole rows through all steps.
# Facts: work (multiplications in a step), lanes (floats in the device's vectors).
lstm_vector:
  choices: {ROWS: [4, 6, 8], GATES: [1, 2, 4], TILES: [1, 8], STEPWISE: [0, 1]}
  rules:
    - set: {WIDTH: 1, GROUP: 32, ROWS: 4, GATES: 4, TILES: 1, GROUPS_PER_UNIT: 16, STEPWISE: 1}
    - {when: {work: [0, 65536]}, set: {STEPWISE: 0}}
    - {device: cpu, set: {WIDTH: 16, GROUP: 1, ROWS: 6, GATES: 1, TILES: 8, GROUPS_PER_UNIT: 1}}
    - {device: cpu, when: {lanes: 16}, set: {GATES: 4}}
    - {device: cpu, when: {work: [0, 2000000]}, set: {STEPWISE: 0}}

# TENSOR: use the tensor cores' kernels where they suit the problem. Off Hopper they run in their slow plain form.
lstm:
  choices: {}
  rules:
    - set: {TENSOR: 0}
    - {when: {ptx: 90}, set: {TENSOR: 1}}

# The kernels explain the rest. What is not set is left to estimates.py, and a kernel's name set to 0
# rules that kernel out. No choice may leave a problem of the same class without a plan.
# Facts: type, batch, cells.
lstm_inputs:
  choices: {TEAMS: [1, 2], COLUMNS: [64, 128], CREWS: [1, 2]}
  rules: []

lstm_recurrence:
  choices:
    SOLO: [0]
    RESIDENT: [0]
    FUSED: [0, 1]
    CELLS: [8, 16, 32]
    TILES: [1, 2]
    TEAMS: [1, 2, 3]
    COLUMNS: [64, 128]
    LAPS: [0]
    HELD_LINES: [0]
  rules: []
