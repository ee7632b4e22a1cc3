# GROUP 1 selects the serial form. The facts: `elements`, `size` of an element, `rows` (1 if the innermost axis
# is reduced), `length`, the elements in a result, and whether that is `odd`.
#
# Groups: an item has LOADS vectors in flight. Neighbouring items read ABREAST bytes of neighbouring results, and a
#   team at least PIECE adjacent bytes. But an item takes up to ALONE bytes of a run by itself, since joining costs
#   more than the first cache's help. A compute unit is filled by ITEMS_PER_UNIT items; where there are more, each
#   takes about DEPTH steps.
# Serial: an item keeps STRIP running vectors, takes DEPTH steps of each in turn, and reads at least WORK vectors.
#   Results are split until there are GROUPS_PER_UNIT items for each core.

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
