# GROUP is the number of work-items in a group, and 1 selects the serial form. reduce.cl explains the other words.
#
# Facts:        elements         of src
#               size             the bytes of an element
#               rows             1 if the innermost axis is reduced
#               length, odd      the elements that make one result, and whether their count is odd
#               runs, run_bytes  the runs that make one result, and the bytes of the longest
# Group form:   LOADS            the vectors that an item has in flight
#               ABREAST          the bytes of neighbouring results that neighbouring items read
#               PIECE            the fewest adjacent bytes that a team reads
#               ALONE            an item reads up to this many bytes of a run by itself, since the first cache makes
#                                that cheaper than a team's exchange
#               ITEMS_PER_UNIT   the items that fill a compute unit
#               DEPTH            the steps that an item takes, roughly, where there are more items than that
#               READ_ONCE        loads are marked evict-first, which pays for a tensor far larger than the caches
# Serial form:  STRIP            the accumulators that an item keeps
#               DEPTH            the steps that it takes for each of them in turn
#               WORK             the fewest vectors that an item reads
#               GROUPS_PER_UNIT  the reduction is split until each core has this many items

contract:
  choices:
    GROUP: [128, 256, 512]
    LOADS: [2, 4, 8]
    DEPTH: [8, 16, 32, 64]
    ABREAST: [64, 128, 256, 512]
    PIECE: [32, 64, 512, 4096]
    ALONE: [16, 32, 64, 128]
    ITEMS_PER_UNIT: [512, 1024, 1536, 2048, 32768]
    READ_ONCE: [0, 1]
  cpu_choices: {STRIP: [64, 128, 512, 1024], DEPTH: [4, 8, 16], GROUPS_PER_UNIT: [1, 4, 16]}
  rules:
    - {set: {GROUP: 256, LOADS: 4, DEPTH: 32, ABREAST: 128, PIECE: 64, ALONE: 64, ITEMS_PER_UNIT: 1536, READ_ONCE: 0}}
    - {when: {rows: 1}, set: {ITEMS_PER_UNIT: 1024}}
    - {when: {size: 4, rows: 0, length: [0, 255]}, set: {ABREAST: 256}}
    - {device: nvidia, when: {size: 4, rows: 0, length: [512, .inf]}, set: {GROUP: 512, ITEMS_PER_UNIT: 1024}}
    - {when: {size: [1, 2], rows: 1, length: [1, 64]}, set: {PIECE: 32}}
    - {when: {size: [1, 2], rows: 1, length: [1, 3]}, set: {LOADS: 8}}
    - {when: {size: [1, 2], rows: 1, length: [5, 7], odd: 1}, set: {LOADS: 8}}
    - {when: {rows: 1, runs: 1, run_bytes: [512, .inf]}, set: {PIECE: 4096}}
    - {when: {size: 1, rows: 0}, set: {ITEMS_PER_UNIT: 1024}}
    - {device: nvidia, when: {rows: 0, length: [32768, .inf]}, set: {GROUP: 512, ITEMS_PER_UNIT: 1024}}
    - {device: nvidia, when: {size: 1, rows: 0, length: [4096, .inf]}, set: {GROUP: 512}}
    - {when: {size: 2, rows: 0, length: [4096, 32767]}, set: {ABREAST: 256, ITEMS_PER_UNIT: 1024}}
    - {when: {elements: [0, 6000000]}, set: {GROUP: 256, ITEMS_PER_UNIT: 512}}
    - {when: {elements: [0, 6000000], rows: 1}, set: {ITEMS_PER_UNIT: 1024}}
    - {device: nvidia, when: {elements: [0, 6000000], rows: 0}, set: {GROUP: 512, LOADS: 8, ABREAST: 64}}
    - {device: nvidia, when: {elements: [0, 1000000], rows: 0, length: [512, .inf]}, set: {ABREAST: 32}}
    - {device: nvidia, when: {size: [2, 4], elements: [40000000, .inf], length: [8, .inf]}, set: {READ_ONCE: 1}}
    # Many short groups end more evenly than few long ones.
    - {device: nvidia, when: {size: 4, elements: [40000000, .inf]}, set: {ITEMS_PER_UNIT: 32768}}
    - {device: cpu, set: {GROUP: 1, STRIP: 512, DEPTH: 8, WORK: 2048, GROUPS_PER_UNIT: 4}}

# This is folds.cl. It has no serial form, so GROUP 1 leaves the problem to the kernel above.
# Facts:  elements, size, rows, length  as above
#         aligned                       the bytes of the widest vector that the kernel above could load whole
#         lines                         that are reduced side by side
# Knobs:  LOADS, ITEMS_PER_UNIT         as above
#         TILE                          the most bytes of a line that a group reads
contract_folds:
  choices: {GROUP: [1, 128, 256, 512], LOADS: [4, 8], ITEMS_PER_UNIT: [512, 1024, 2048], TILE: [128, 256, 512]}
  cpu_choices: {}
  rules:
    - {set: {GROUP: 256, LOADS: 4, ITEMS_PER_UNIT: 1024, TILE: 256}}
    - {when: {size: 1}, set: {LOADS: 8}}
    - {when: {size: [2, 4], rows: 0}, set: {GROUP: 128}}
    - when: {size: [2, 4], rows: 0, length: [2048, .inf], lines: [1, 256]}
      set: {GROUP: 512, LOADS: 8, ITEMS_PER_UNIT: 512, TILE: 512}
    - {when: {aligned: [8, 16]}, set: {GROUP: 1}}
    - {when: {elements: [0, 3000000]}, set: {GROUP: 1}}
    - {device: cpu, set: {GROUP: 1}}
