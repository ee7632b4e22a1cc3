# GROUP is the number of work-items in a group, and 1 selects the serial form. reduce.cl explains the other words.
#
# Facts:        elements, bytes  of src
#               results          their count
#               result_bytes     the bytes of src for each of them
#               size             the bytes of an element
#               rows             1 if the innermost axis is reduced
#               length, odd      the elements that make one result, and whether their count is odd
#               runs, run_bytes  the runs that make one result, and the bytes of the longest
#               aligned          the bytes of the widest vector that is always aligned and whole
#               lines            the results, divided by the extent of the innermost kept loop; 1 for a matrix
#               lanes            the floats in the device's vectors
# Group form:   LOADS            the vectors that an item has in flight
#               OUTPUT_WIDTH     the most results in an output, where the innermost axis is kept
#               ABREAST          the bytes of neighbouring results that neighbouring items read
#               PIECE            the fewest adjacent bytes that a team reads
#               ALONE            an item reads up to this many bytes of a run by itself, since the first cache makes
#                                that cheaper than a team's exchange
#               ITEMS_PER_UNIT   the items that fill a compute unit
#               DEPTH            the steps that an item takes, roughly, where there are more items than that
#               SPLIT_FROM       the batches of loads for each item, beyond which an output is worth splitting
#               READ_ONCE        loads are marked evict-first, which pays for a tensor far larger than the caches
# Serial form:  WIDTH            the most lanes of a vector: 8 or 16
#               STRIP            the accumulators that an item keeps
#               DEPTH            the steps that it takes for each of them in turn
#               WORK             the fewest vectors that an item reads
#               GROUPS_PER_UNIT  the reduction is split until each core has this many items

contract:
  choices:
    GROUP: [64, 128, 256, 512, 1024]
    LOADS: [2, 4, 8]
    OUTPUT_WIDTH: [2, 4, 8]
    SPLIT_FROM: [1, 4, 16, 1024]
    DEPTH: [8, 16, 32, 64]
    ABREAST: [32, 64, 128, 256, 512]
    PIECE: [32, 64, 128, 512, 4096]
    ALONE: [16, 32, 64, 128]
    ITEMS_PER_UNIT: [128, 256, 512, 1024, 2048, 32768]
    READ_ONCE: [0, 1]
  cpu_choices: {WIDTH: [8, 16], STRIP: [64, 128, 512, 1024], DEPTH: [4, 8, 16], GROUPS_PER_UNIT: [1, 4, 16]}
  rules:
    - {set: {READ_ONCE: 0}}
    # Below 46 MB, which Hopper's second cache can hold, planner.py sets the other knobs of the group form.
    # Beyond that, many short groups end more evenly than few long ones.
    - when: {bytes: [46000000, .inf]}
      set: {GROUP: 256, LOADS: 4, DEPTH: 32, SPLIT_FROM: 4, ITEMS_PER_UNIT: 1024, ABREAST: 128, PIECE: 64, ALONE: 64}
    - {when: {bytes: [46000000, .inf], size: [1, 2], rows: 1, length: [1, 7]}, set: {LOADS: 8}}
    - {when: {bytes: [46000000, .inf], rows: 1, runs: 1, run_bytes: [512, .inf]}, set: {PIECE: 4096}}
    - {when: {bytes: [46000000, .inf], rows: 1, result_bytes: [16385, .inf]}, set: {PIECE: 4096}}
    - {when: {bytes: [46000000, .inf], rows: 0}, set: {LOADS: 8, OUTPUT_WIDTH: 8, ABREAST: 256}}
    - {device: nvidia, when: {bytes: [46000000, .inf]}, set: {GROUP: 512, ITEMS_PER_UNIT: 32768, READ_ONCE: 1}}
    - when: {bytes: [46000000, .inf], rows: 1, results: [2, 200]}
      set: {LOADS: 8, ITEMS_PER_UNIT: 2048}
    - {when: {bytes: [46000000, .inf], rows: 0, results: [1, 100000], length: [0, 4095]}, set: {ITEMS_PER_UNIT: 1024}}
    - when: {bytes: [46000000, .inf], rows: 0, size: [1, 2], length: [4096, .inf]}
      set: {GROUP: 256, ITEMS_PER_UNIT: 512}
    - when: {bytes: [46000000, .inf], rows: 0, length: [32768, .inf]}
      set: {GROUP: 256, LOADS: 8, ABREAST: 128, ITEMS_PER_UNIT: 2048}
    # These two were measured only on an H200, whose memory is faster than the H100's.
    - device: H200
      when: {bytes: [46000000, .inf], rows: 0, size: 4, lines: 1, results: [1, 12000], length: [4096, .inf]}
      set: {GROUP: 256, LOADS: 8, ABREAST: 512, ITEMS_PER_UNIT: 512}
    - device: H200
      when: {bytes: [46000000, .inf], rows: 1, size: 4, aligned: 16, runs: 1, run_bytes: [48, 511]}
      set: {LOADS: 2, DEPTH: 8, PIECE: 512, ALONE: 32}
    # Lines that several groups share, and those of a tensor with a large dst, are better kept.
    - {when: {rows: 1, runs: [2, .inf], run_bytes: [0, 511], results: [1024, .inf]}, set: {READ_ONCE: 0}}
    - {when: {bytes: [100000000, .inf], length: [0, 7]}, set: {READ_ONCE: 0}}
    - {device: cpu, set: {GROUP: 1, WIDTH: 8, STRIP: 512, DEPTH: 8, WORK: 8192, GROUPS_PER_UNIT: 4}}
    - {device: cpu, when: {lanes: 16}, set: {WIDTH: 16}}

# This is folds.cl. It has no serial form, so GROUP 1 leaves the problem to the kernel above.
# It has the facts above but for odd, runs, run_bytes and lanes, and some of those knobs.
# Its own knob is TILE, the most bytes of a line that a group reads.
contract_folds:
  choices:
    GROUP: [1, 128, 256, 512]
    LOADS: [4, 8]
    SPLIT_FROM: [1, 4, 16]
    ITEMS_PER_UNIT: [512, 1024, 2048]
    TILE: [128, 256, 512]
    READ_ONCE: [0, 1]
  cpu_choices: {}
  rules:
    - {set: {GROUP: 256, LOADS: 4, SPLIT_FROM: 4, ITEMS_PER_UNIT: 1024, TILE: 256, READ_ONCE: 0}}
    - {when: {size: 1}, set: {LOADS: 8}}
    - {when: {size: [2, 4], rows: 0}, set: {GROUP: 128}}
    - when: {size: [2, 4], rows: 0, length: [2048, .inf], lines: [1, 256]}
      set: {GROUP: 512, LOADS: 8, ITEMS_PER_UNIT: 512, TILE: 512}
    - {when: {aligned: [8, 16]}, set: {GROUP: 1}}
    - {when: {bytes: [0, 32000000]}, set: {GROUP: 1}}
    - {device: nvidia, when: {bytes: [46000000, .inf]}, set: {READ_ONCE: 1}}
    - {device: cpu, set: {GROUP: 1}}
