# GROUP 1 selects a kernel's serial form. `elements` are those of dst, and `size` is that of the larger type.

# BYTES in a vector, and VECTORS for each item. Where segments are on average shorter than SHORTEST, an item takes
# STRIPES small vectors instead, and the serial form yields to concat_lines. A further fact: `row`, its elements.
concat_rows:
  choices: {GROUP: [64, 128, 256, 512], VECTORS: [1, 2, 4], SHORTEST: [1, 3, 8, 16], STRIPES: [4, 8, 16]}
  cpu_choices: {BYTES: [16, 32, 64], VECTORS: [1024, 4096, 16384]}
  rules:
    - {set: {GROUP: 128, BYTES: 16, VECTORS: 2, SHORTEST: 3, STRIPES: 4}}
    - {when: {size: 2}, set: {SHORTEST: 6, STRIPES: 8}}
    - {when: {size: 1}, set: {SHORTEST: 12, STRIPES: 16}}
    - {device: cpu, set: {GROUP: 1, BYTES: 32, VECTORS: 4096, SHORTEST: 5}}

# A tile is SPAN elements of each of LINES lines. The facts: `lines`, their count; `multiple`, the power of two
# up to 32 that divides it; `across`, 1 if dst is not contiguous along them.
concat_lines:
  choices: {GROUP: [128, 256], LINES: [4, 8, 16, 32], SPAN: [64, 128, 256, 512]}
  cpu_choices: {LINES: [16, 64, 256], SPAN: [64, 256, 1024]}
  rules:
    - {set: {GROUP: 128, LINES: 16, SPAN: 128}}
    - {when: {size: [1, 2]}, set: {SPAN: 256}}
    - {when: {across: 1, multiple: 32}, set: {GROUP: 256, LINES: 32, SPAN: 128}}
    - {when: {lines: [1, 8]}, set: {LINES: 4, SPAN: 512}}
    - {device: cpu, set: {GROUP: 1, LINES: 256, SPAN: 256}}
    - {device: cpu, when: {lines: [1, 8]}, set: {SPAN: 1024}}
