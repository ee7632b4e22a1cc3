# GROUP is the number of work-items in a group, and 1 selects a kernel's serial form.
# All kernels have the facts `elements` (of dst) and `size` (the bytes of the larger type).

# Facts:        row       the elements in a row of dst
#               converts  1 unless the elements keep their bits
# Group form:   VECTORS   the vectors that an item writes
#               SHORTEST  segments that are on average shorter than this are gathered element by element
#               STRIPES   the vectors that an item then writes
# Serial form:  SHARE     the bytes that an item writes
#               STRIPE    the bytes of rows that stay in the cache while the sources fill them
concat_rows:
  choices: {GROUP: [64, 128, 256, 512], VECTORS: [1, 2, 4], SHORTEST: [1, 3, 8, 16], STRIPES: [4, 8, 16]}
  cpu_choices: {SHARE: [65536, 262144, 1048576], STRIPE: [2048, 8192, 32768]}
  rules:
    - {set: {GROUP: 256, VECTORS: 1, SHORTEST: 6, STRIPES: 4}}
    - {when: {elements: [16000000, .inf]}, set: {GROUP: 128}}
    - {when: {row: [1, 32]}, set: {GROUP: 128}}
    - {when: {converts: 1, elements: [1000000, .inf]}, set: {VECTORS: 2}}
    - {when: {size: 1}, set: {SHORTEST: 12, STRIPES: 8}}
    - {device: cpu, set: {GROUP: 1, SHARE: 262144, STRIPE: 8192}}

# This has no serial form, so GROUP 1 leaves the copy to concat_lines.
# Facts:  bundle          the lines that lie side by side in dst
#         width           the most of them, up to 4, that make aligned vectors
#         transposes      1 if a source is contiguous along the lines
# Knobs:  WIDTH, VECTORS  an item writes VECTORS vectors of WIDTH elements
concat_bundles:
  choices: {GROUP: [1, 128, 256], WIDTH: [2, 4, 8], VECTORS: [1, 2, 4, 8]}
  cpu_choices: {}
  rules:
    - {set: {GROUP: 128, WIDTH: 4, VECTORS: 4}}
    - {when: {size: 4, elements: [8000000, .inf]}, set: {VECTORS: 2}}
    - {when: {size: [1, 2], width: [1, 2]}, set: {VECTORS: 8}}
    - {when: {transposes: 1, bundle: [17, .inf]}, set: {GROUP: 1}}
    - {when: {transposes: 1, bundle: [17, 64], size: 1, width: 4}, set: {GROUP: 128}}
    - {when: {bundle: 1}, set: {GROUP: 1}}
    - {device: cpu, set: {GROUP: 1}}

# Facts:  lines        their count
#         multiple     the largest power of two, up to 32, that divides their count
#         length       the elements in a line
#         across       1 if dst is not contiguous along the lines
# Knobs:  LINES, SPAN  a tile has SPAN elements of each of LINES lines
concat_lines:
  choices: {GROUP: [128, 256], LINES: [4, 8, 16, 32, 64], SPAN: [64, 128, 256, 512]}
  cpu_choices: {LINES: [16, 64, 256], SPAN: [64, 256, 1024]}
  rules:
    - {set: {GROUP: 128, LINES: 16, SPAN: 128}}
    - {when: {size: [1, 2]}, set: {SPAN: 256}}
    - {when: {across: 1, lines: [17, .inf], size: [1, 2]}, set: {GROUP: 256, LINES: 32, SPAN: 128}}
    - {when: {across: 1, multiple: 32}, set: {GROUP: 256, LINES: 32, SPAN: 128}}
    - {when: {across: 1, multiple: [1, 4], lines: [33, .inf], size: 4}, set: {GROUP: 256, LINES: 64, SPAN: 64}}
    - {when: {across: 1, multiple: 32, size: 8}, set: {SPAN: 64}}
    - {when: {length: [1, 64]}, set: {SPAN: 64}}
    - {when: {lines: [1, 8]}, set: {LINES: 4, SPAN: 512}}
    - {device: cpu, set: {GROUP: 1, LINES: 256, SPAN: 256}}
    - {device: cpu, when: {size: 1}, set: {SPAN: 1024}}
    - {device: cpu, when: {lines: [1, 8]}, set: {SPAN: 1024}}
