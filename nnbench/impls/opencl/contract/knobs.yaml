# GROUP 1 selects the serial form. The facts: `elements`, `size` of an element, `rows` (1 if the innermost axis
# is reduced), and `length`, the elements in a result.
#
# Groups: an item has LOADS vectors in flight, and takes about DEPTH steps. Neighbouring items read
#   ABREAST bytes of columns. A team reads at least PIECE adjacent bytes. A compute unit holds
#   ITEMS_PER_UNIT items, and gets at most SPLIT_ITEMS where results are split.
# Serial: an item keeps STRIP running vectors, takes DEPTH steps of each in turn, and reads at least WORK vectors.
#   Results are split until there are GROUPS_PER_UNIT items for each core.

contract:
  choices:
    GROUP: [128, 256, 512]
    LOADS: [2, 4, 8]
    DEPTH: [4, 8, 16, 32, 64]
    ABREAST: [64, 128, 256, 512]
    PIECE: [32, 64, 128, 256]
    SPLIT_ITEMS: [1024, 1536, 2048, 3072]
  cpu_choices: {STRIP: [64, 128, 512, 1024], DEPTH: [4, 8, 16], GROUPS_PER_UNIT: [1, 4, 16]}
  rules:
    - {set: {GROUP: 256, LOADS: 4, DEPTH: 32, ABREAST: 128, PIECE: 64, ITEMS_PER_UNIT: 1536, SPLIT_ITEMS: 1536}}
    - {when: {size: [1, 2], rows: 1, length: [1, 64]}, set: {PIECE: 32}}
    - {when: {size: 2, rows: 0, length: [0, 32767]}, set: {SPLIT_ITEMS: 1024}}
    - {when: {length: [32768, 1048575]}, set: {SPLIT_ITEMS: 3072}}
    - {device: nvidia, set: {GROUP: 512}}
    - {device: nvidia, when: {length: [0, 1048575]}, set: {GROUP: 256}}
    - {device: cpu, set: {GROUP: 1, STRIP: 512, DEPTH: 8, WORK: 2048, GROUPS_PER_UNIT: 4}}
