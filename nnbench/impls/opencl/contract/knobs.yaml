# GROUP is the number of work-items in a group, and 1 selects the serial form. reduce.cl explains the other words.
#
# Facts:        elements         of src
#               size             the bytes of an element
#               rows             1 if the innermost axis is reduced
#               length, odd      the elements that make one result, and whether their count is odd
# Group form:   LOADS            the vectors that an item has in flight
#               ABREAST          the bytes of neighbouring results that neighbouring items read
#               PIECE            the fewest adjacent bytes that a team reads
#               ALONE            an item reads up to this many bytes of a run by itself, since the first cache makes
#                                that cheaper than a team's exchange
#               ITEMS_PER_UNIT   the items that fill a compute unit
#               DEPTH            the steps that an item takes, roughly, where there are more items than that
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
    PIECE: [32, 64, 128, 256]
    ALONE: [16, 32, 64, 128]
    ITEMS_PER_UNIT: [512, 1024, 1536, 2048]
  cpu_choices: {STRIP: [64, 128, 512, 1024], DEPTH: [4, 8, 16], GROUPS_PER_UNIT: [1, 4, 16]}
  rules:
    - {set: {GROUP: 256, LOADS: 4, DEPTH: 32, ABREAST: 128, PIECE: 64, ALONE: 64, ITEMS_PER_UNIT: 1536}}
    - {when: {rows: 1}, set: {ITEMS_PER_UNIT: 1024}}
    - {when: {size: 4, rows: 0, length: [0, 255]}, set: {ABREAST: 256}}
    - {device: nvidia, when: {size: 4, rows: 0, length: [512, .inf]}, set: {GROUP: 512}}
    - {when: {size: [1, 2], rows: 1, length: [1, 64]}, set: {PIECE: 32}}
    - {when: {size: [1, 2], rows: 1, length: [1, 3]}, set: {LOADS: 8}}
    - {when: {size: [1, 2], rows: 1, length: [5, 7], odd: 1}, set: {LOADS: 8}}
    - {device: nvidia, when: {length: [32768, .inf]}, set: {GROUP: 512, ITEMS_PER_UNIT: 1024}}
    - {when: {size: [1, 2], rows: 0, length: [32768, .inf]}, set: {ITEMS_PER_UNIT: 1536}}
    - {when: {elements: [0, 6000000]}, set: {GROUP: 256, ITEMS_PER_UNIT: 512}}
    - {device: nvidia, when: {elements: [0, 6000000], rows: 0}, set: {GROUP: 512, LOADS: 8, ABREAST: 64}}
    - {device: cpu, set: {GROUP: 1, STRIP: 512, DEPTH: 8, WORK: 2048, GROUPS_PER_UNIT: 4}}
