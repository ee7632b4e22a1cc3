# GROUP 1 selects a kernel's serial form.

# The facts: `elements`, `size` of an element, `order` (what a vector holds: pixels, channels, or blocks of
# channels), and `backward`. The channels are cut into walks of at most LONGEST steps.
lrn_walk:
  choices: {GROUP: [64, 128, 256, 512], WIDTH: [1, 2, 4, 8], LONGEST: [1, 2, 8, 12, 16, 24], TILE: [1, 8, 32, 512]}
  cpu_choices: {WIDTH: [8, 16], PREFETCH: [0, 128, 256, 1024], LONGEST: [8, 16, 32, 1024], TILE: [8, 64, 512]}
  rules:
    - {set: {GROUP: 128, WIDTH: 4, LONGEST: 1, TILE: 1}}
    - {when: {size: 2}, set: {WIDTH: 8, LONGEST: 2}}
    - {when: {order: channels, backward: 1}, set: {LONGEST: 2}}
    - {when: {order: blocks}, set: {TILE: 8}}
    - {when: {order: pixels}, set: {GROUP: 256, WIDTH: 2, LONGEST: 16, TILE: 512}}
    - {device: nvidia, when: {order: pixels, size: 4, backward: 0}, set: {GROUP: 512, LONGEST: 8}}
    - {when: {order: pixels, size: 2, backward: 1}, set: {GROUP: 128, LONGEST: 20}}
    - {when: {order: pixels, elements: [0, 2000000]}, set: {LONGEST: 8}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 16, LONGEST: 256, TILE: 64, PREFETCH: 0}}
    - {device: cpu, when: {order: pixels}, set: {LONGEST: 96, TILE: 32, PREFETCH: 256}}

# The facts: `elements`, and `taps` in a window.
lrn_box:
  choices: {GROUP: [64, 128, 256], ROWS: [2, 4, 8, 16]}
  cpu_choices: {ROWS: [4, 8, 12]}
  rules:
    - {set: {GROUP: 128, WIDTH: 1, ROWS: 8}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 8}}
