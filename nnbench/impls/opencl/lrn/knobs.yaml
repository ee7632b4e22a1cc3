# GROUP is the number of work-items in a group, and 1 selects a kernel's serial form. WIDTH is that of a vector.
# All kernels have the facts `elements` (of a tensor) and `backward`.

# Facts:  size            the bytes of an element
#         moved           the bytes of all tensors
#         order           what a vector holds: pixels, channels, or blocks of channels
#         channels        their count
#         multiple        the largest power of two, up to 8, that divides it
#         stride, odd     the distance between channels, and whether it is odd
#         reach           the window's taps on its longer side
# Knobs:  LONGEST         the most steps in a walk
#         SPREAD          if above 1, a vector holds that many pixels, a warp apart, which need no alignment
#         TILE, PREFETCH  see walk.cl
#         WRITE_ONCE      stores are marked evict-first, which pays where the tensors just outgrow the caches
lrn_walk:
  choices:
    GROUP: [64, 128, 256, 512]
    WIDTH: [1, 2, 4, 8]
    SPREAD: [1, 2, 4]
    LONGEST: [1, 2, 6, 8, 12, 16, 20, 32]
    TILE: [1, 8, 32, 512]
    WRITE_ONCE: [0, 1]
  cpu_choices: {WIDTH: [8, 16], PREFETCH: [0, 128, 256, 1024], LONGEST: [8, 16, 32, 1024], TILE: [8, 64, 512]}
  rules:
    - {set: {GROUP: 128, WIDTH: 4, SPREAD: 1, LONGEST: 1, TILE: 1, WRITE_ONCE: 0}}
    - {when: {size: 2}, set: {WIDTH: 8, LONGEST: 2}}
    - {when: {size: 2, backward: 0, elements: [0, 1000000]}, set: {LONGEST: 1}}
    - {when: {order: channels, backward: 1}, set: {LONGEST: 2}}
    - {when: {order: channels, size: 4, multiple: [1, 2]}, set: {WIDTH: 8, LONGEST: 1}}
    - {device: nvidia, when: {order: channels, size: 4, backward: 0}, set: {WIDTH: 4}}
    - {when: {order: channels, size: 4, multiple: [4, 8], backward: 0, elements: [0, 2000000]}, set: {GROUP: 256}}
    - {when: {order: channels, elements: [0, 500000]}, set: {GROUP: 256, WIDTH: 4, LONGEST: 1}}
    - {when: {order: blocks}, set: {TILE: 8}}
    - {when: {order: blocks, backward: 0, channels: [0, 96], elements: [300000, 1000000]}, set: {WIDTH: 8}}
    - {when: {order: blocks, backward: 1, channels: [0, 32]}, set: {LONGEST: 2}}
    - {when: {order: pixels}, set: {GROUP: 256, WIDTH: 2, LONGEST: 16, TILE: 512}}
    - {when: {order: pixels, size: 2, backward: 1}, set: {GROUP: 128, LONGEST: 20}}
    - {device: nvidia, when: {order: pixels, size: 4, backward: 0}, set: {GROUP: 512, LONGEST: 8}}
    - {when: {order: pixels, size: 4, backward: 1}, set: {GROUP: 128, WIDTH: 1}}
    - {when: {order: pixels, backward: 0, odd: 1, stride: [512, .inf]}, set: {GROUP: 128, SPREAD: 4, LONGEST: 8}}
    - {device: H100, when: {order: pixels, size: 4}, set: {LONGEST: 8}}
    - {device: H100, when: {order: pixels, size: 4, backward: 0, odd: 1, stride: [512, .inf]}, set: {LONGEST: 6}}
    - {device: H100, when: {order: pixels, size: 2, odd: 0}, set: {LONGEST: 12}}
    - {when: {order: pixels, size: 4, backward: 1, channels: [0, 24]}, set: {LONGEST: 24}}
    - {when: {order: pixels, reach: [3, 8]}, set: {GROUP: 128, SPREAD: 1, LONGEST: 16}}
    - {when: {order: pixels, reach: [3, 5], backward: 1}, set: {LONGEST: 12}}
    - {when: {order: pixels, reach: [6, 8]}, set: {LONGEST: 32}}
    - {when: {order: pixels, elements: [0, 2000000], reach: [0, 2]}, set: {GROUP: 256, SPREAD: 1, LONGEST: 8}}
    - {when: {order: pixels, elements: [0, 2000000], backward: 1}, set: {GROUP: 128, WIDTH: 1}}
    - {when: {order: pixels, elements: [0, 300000], reach: [0, 2], backward: 0}, set: {GROUP: 128, LONGEST: 4}}
    - {device: H200, when: {moved: [45000000, 60000000]}, set: {WRITE_ONCE: 1}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 16, LONGEST: 256, TILE: 64, PREFETCH: 0}}
    - {device: cpu, when: {order: pixels}, set: {LONGEST: 96, TILE: 32, PREFETCH: 256}}
    - {device: cpu, when: {order: pixels, stride: [1, 127]}, set: {WIDTH: 8}}
    - {device: cpu, when: {order: blocks, channels: [128, .inf], elements: [1000000, .inf]}, set: {PREFETCH: 256}}

# This is the walk within a channel. It has no serial form, so GROUP 1 leaves the problem to lrn_box.
# Facts:  size, reach  as above
#         stride       the distance between the pixels of a row
#         multiple     the largest power of two, up to 8, that divides it
# Knobs:  LONGEST      as above
#         ACROSS       the items that share the channels of a pixel
lrn_beside:
  choices: {GROUP: [1, 128, 256, 512], WIDTH: [1, 2, 4], ACROSS: [2, 4, 8, 16, 32], LONGEST: [3, 5, 8, 12, 16, 20, 28]}
  cpu_choices: {}
  rules:
    - {set: {GROUP: 256, WIDTH: 4, ACROSS: 4, LONGEST: 14}}
    - {when: {size: 4, backward: 0}, set: {LONGEST: 8}}
    - {when: {size: 2, backward: 1}, set: {GROUP: 128, ACROSS: 2, LONGEST: 11}}
    - {when: {size: 2, backward: 1, stride: [32, .inf]}, set: {GROUP: 256, ACROSS: 4, LONGEST: 8}}
    - {when: {stride: 1}, set: {GROUP: 128, LONGEST: 20}}
    - {when: {stride: 1, size: 4, backward: 0, elements: [5000000, .inf]}, set: {GROUP: 256, LONGEST: 6}}
    - {when: {elements: [0, 1000000]}, set: {LONGEST: 3}}
    - {when: {stride: 1, elements: [400000, 1000000]}, set: {LONGEST: 6}}
    # Where a pixel's channels are not aligned, more items share them, so that less of each sector is read in vain.
    - {when: {stride: [33, .inf], multiple: 4, backward: 0, elements: [1000000, .inf]}, set: {ACROSS: 16}}
    - {when: {stride: [16, .inf], multiple: [1, 2], backward: 0}, set: {ACROSS: 16}}
    - {when: {stride: [16, .inf], multiple: 1, backward: 1}, set: {GROUP: 256, ACROSS: 8}}
    - {when: {stride: [16, .inf], multiple: 1, elements: [500000, .inf]}, set: {GROUP: 512, ACROSS: 16, LONGEST: 14}}
    - {when: {stride: [64, .inf], multiple: 1, backward: 0, elements: [500000, .inf]}, set: {ACROSS: 32}}
    - {when: {reach: [3, 8]}, set: {GROUP: 256, WIDTH: 2, ACROSS: 4, LONGEST: 20}}
    - {when: {reach: [3, 8], backward: 1}, set: {WIDTH: 1}}
    - {device: nvidia, when: {reach: [3, 7], backward: 1, stride: [2, .inf]}, set: {GROUP: 512, ACROSS: 8}}
    - {device: cpu, set: {GROUP: 1}}

# Facts:  taps      the elements in a window
#         row       those in a row
# Knobs:  ROWS      the rows that an item computes
#         UNROLLED  a window of up to this many taps is compiled in
lrn_box:
  choices: {GROUP: [64, 128, 256], WIDTH: [1, 2, 4], ROWS: [2, 4, 8, 16]}
  cpu_choices: {WIDTH: [8, 16], ROWS: [16, 32, 64]}
  rules:
    - {set: {GROUP: 128, WIDTH: 4, ROWS: 8, UNROLLED: 125}}
    - {when: {backward: 1, taps: [1, 25]}, set: {ROWS: 4}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 8, ROWS: 64, UNROLLED: 49}}
    - {device: cpu, when: {row: [64, .inf]}, set: {WIDTH: 16}}
