# GROUP 1 selects a kernel's serial form.

# The facts: `size` of an element, `along` (1 if a vector holds neighbouring channels), and `backward`.
# The channels are cut into walks of SHORTEST to LONGEST steps, until a compute unit has ITEMS_PER_UNIT walks.
lrn_walk:
  choices: {GROUP: [64, 128, 256, 512], WIDTH: [1, 2, 4, 8], BATCH: [4, 6, 8, 12, 16], LONGEST: [12, 28, 60, 1024]}
  cpu_choices: {LONGEST: [4, 8, 16, 32, 1024], TOGETHER: [8, 64, 512]}
  rules:
    - {set: {GROUP: 128, WIDTH: 4, BATCH: 8, TOGETHER: 1, SHORTEST: 4, LONGEST: 60, ITEMS_PER_UNIT: 2048}}
    - {when: {along: 0}, set: {WIDTH: 1}}
    - {when: {along: 0, size: 2}, set: {WIDTH: 2, BATCH: 12}}
    - {when: {along: 1, size: 2}, set: {WIDTH: 8}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 8, BATCH: 1, TOGETHER: 64, SHORTEST: 8, LONGEST: 16, ITEMS_PER_UNIT: 1}}
    - {device: cpu, when: {along: 1}, set: {LONGEST: 64}}

lrn_box:
  choices: {GROUP: [64, 128, 256], ROWS: [2, 4, 8, 16]}
  cpu_choices: {ROWS: [4, 8, 12]}
  rules:
    - {set: {GROUP: 128, WIDTH: 1, ROWS: 8}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 8}}
