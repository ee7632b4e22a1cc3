# GROUP is the number of work-items in a group, and 1 selects a kernel's serial form. Where the groups are few, those of
# concat_rows and concat_bundles are made smaller, so that every compute unit gets as many.
# All kernels have the facts `elements` (of dst), `size` (the bytes of the larger type) and `bytes` (their product).

# Facts:        moved       the bytes of all tensors
#               row         the elements in a row of dst
#               converts    1 unless the elements keep their bits
#               crossings   the ends of segments that may lie within a vector; 2 stands for more too
# Group form:   VECTORS     the vectors that an item writes
#               SHORTEST    segments that are on average shorter than this are gathered element by element
#               STRIPES     the vectors that an item then writes
#               WRITE_ONCE  stores are marked evict-first, which pays where the tensors just outgrow the caches
# Serial form:  SHARE       the bytes that an item writes
#               STRIPE      the bytes of rows that stay in the cache while the sources fill them
concat_rows:
  choices:
    GROUP: [64, 128, 256, 512]
    VECTORS: [1, 2, 4]
    SHORTEST: [1, 3, 8, 16, 32]
    STRIPES: [1, 2, 4, 8, 16]
    WRITE_ONCE: [0, 1]
  cpu_choices: {SHARE: [65536, 262144, 1048576], STRIPE: [2048, 8192, 32768]}
  rules:
    - {set: {GROUP: 128, VECTORS: 2, SHORTEST: 6, STRIPES: 4, WRITE_ONCE: 0}}
    - {when: {crossings: 1, bytes: [0, 8000000]}, set: {GROUP: 256, VECTORS: 1}}
    - {when: {converts: 0, bytes: [35000000, .inf]}, set: {VECTORS: 1}}
    - {when: {crossings: 2}, set: {VECTORS: 1, SHORTEST: 24}}
    - {when: {crossings: 2, size: 1, bytes: [12000000, .inf]}, set: {STRIPES: 8}}
    - {when: {size: 4, converts: 0, bytes: [0, 4000000]}, set: {STRIPES: 2}}
    - {when: {crossings: 2, bytes: [0, 700000]}, set: {GROUP: 512, STRIPES: 2}}
    - {when: {bytes: [0, 400000]}, set: {STRIPES: 2}}
    - {when: {crossings: 1, bytes: [0, 250000]}, set: {SHORTEST: 32}}
    - {device: H200, when: {moved: [36000000, 60000000]}, set: {WRITE_ONCE: 1}}
    - {device: cpu, set: {GROUP: 1, SHARE: 262144, STRIPE: 8192}}

# This is no kernel. It decides whether the two kernels below are launched once, or once for each source.
# Knob:  SOURCE_ELEMENTS  the elements that transposed sources need, for each launch, to make separate launches pay
concat_launches:
  choices: {SOURCE_ELEMENTS: [262144, 1500000, 8000000]}
  rules:
    - {set: {SOURCE_ELEMENTS: 1500000}}
    - {device: cpu, set: {SOURCE_ELEMENTS: 262144}}

# This has no serial form, so GROUP 1 leaves the copy to concat_lines.
# Facts:  bundle          the lines that lie side by side in dst
#         width           the most of them, up to 4, that make aligned vectors
#         transposes      1 if a source is contiguous along the lines; saved tuning tables test it
#         transposed      the percentage of lines that are so
#         length          the elements in a line
#         apart           the bytes between those elements in the source, for the median line
# Knobs:  WIDTH, VECTORS  an item writes VECTORS vectors of WIDTH elements
#         PLACES          the most places that neighbouring items take before the next bundle; if those lie far apart
#                         in the source, a few let a warp's loads use whole cache lines
concat_bundles:
  choices: {GROUP: [1, 128, 256, 512], WIDTH: [1, 2, 4, 8], VECTORS: [1, 2, 4, 8], PLACES: [2, 4, 8, 32, 512]}
  cpu_choices: {}
  rules:
    - {set: {GROUP: 256, WIDTH: 4, VECTORS: 4, PLACES: 512}}
    - {when: {bytes: [0, 5000000]}, set: {GROUP: 512}}
    - {when: {size: 4, bytes: [0, 4000000]}, set: {WIDTH: 2}}
    - {when: {size: 4, bytes: [32000000, .inf]}, set: {GROUP: 128, VECTORS: 2}}
    - {when: {apart: [33, .inf], transposed: [0, 10]}, set: {PLACES: 4, VECTORS: 4}}
    - {when: {size: 8}, set: {WIDTH: 2}}
    - {when: {width: [1, 2], size: [1, 4], bytes: [1000000, .inf]}, set: {VECTORS: 8}}
    - {when: {size: 8, bytes: [16000000, .inf], length: [128, .inf]}, set: {VECTORS: 8}}
    - {when: {bytes: [0, 600000]}, set: {WIDTH: 2, VECTORS: 2}}
    - {when: {width: 1, size: 1, bytes: [100000, .inf]}, set: {VECTORS: 8}}
    - {when: {transposed: [45, 100], bundle: [17, .inf], length: [33, .inf]}, set: {GROUP: 1}}
    - {when: {transposed: 100, bundle: [16, .inf], length: [256, .inf], size: 4}, set: {GROUP: 1}}
    - {when: {transposed: [45, 100], bundle: [17, 64], size: 1, width: 4}, set: {GROUP: 128}}
    - {when: {transposed: [45, 60], bytes: [0, 1500000]}, set: {GROUP: 512}}
    - {when: {bundle: 1}, set: {GROUP: 1}}
    - {device: cpu, set: {GROUP: 1}}

# Facts:  lines        their count
#         multiple     the largest power of two, up to 32, that divides their count
#         length       the elements in a line
#         across       1 if dst is not contiguous along the lines
# Knobs:  LINES, SPAN  a tile has SPAN elements of each of LINES lines
concat_lines:
  choices: {GROUP: [128, 256], LINES: [4, 8, 16, 32, 64], SPAN: [32, 64, 128, 256, 512]}
  cpu_choices: {LINES: [16, 64, 256], SPAN: [64, 256, 1024]}
  rules:
    - {set: {GROUP: 128, LINES: 16, SPAN: 128}}
    - {when: {size: [1, 2]}, set: {SPAN: 256}}
    - {when: {across: 1, lines: [17, .inf], size: [1, 2]}, set: {GROUP: 256, LINES: 32, SPAN: 128}}
    - {when: {across: 1, multiple: 32}, set: {GROUP: 256, LINES: 32, SPAN: 128}}
    - {when: {across: 1, multiple: [1, 4], lines: [33, .inf], size: 4}, set: {GROUP: 256, LINES: 64, SPAN: 64}}
    - {when: {across: 1, multiple: 32, size: 8}, set: {SPAN: 64}}
    - {when: {across: 0, size: 1, lines: [1, 256]}, set: {LINES: 8}}
    - {when: {bytes: [0, 2500000], across: 0}, set: {GROUP: 256, LINES: 8, SPAN: 128}}
    - {when: {bytes: [0, 4200000], across: 1, size: [4, 8]}, set: {GROUP: 256, LINES: 16, SPAN: 64}}
    - {when: {length: [1, 128], size: [1, 2]}, set: {SPAN: 128}}
    - {when: {length: [1, 64]}, set: {SPAN: 64}}
    - {when: {length: [1, 64], bytes: [500000, .inf], size: [1, 2]}, set: {GROUP: 128, LINES: 16}}
    - {when: {length: [1, 32]}, set: {GROUP: 256, LINES: 32, SPAN: 32}}
    - {when: {lines: [1, 8]}, set: {LINES: 4, SPAN: 512}}
    - {when: {lines: [1, 8], bytes: [0, 2000000]}, set: {SPAN: 256}}
    - {device: cpu, set: {GROUP: 1, LINES: 256, SPAN: 256}}
    - {device: cpu, when: {size: 1}, set: {SPAN: 1024}}
    - {device: cpu, when: {lines: [1, 8]}, set: {SPAN: 1024}}
