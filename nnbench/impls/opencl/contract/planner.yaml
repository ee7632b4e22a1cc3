# The candidates are settings of these knobs, which knobs.yaml explains. Of many settings, they were picked one by one
# for what each added on several hundred random problems. Groups of 1,024 items lack the registers for eight loads.
knobs: [GROUP, LOADS, ITEMS_PER_UNIT, SPLIT_FROM, ABREAST, PIECE, ALONE, OUTPUT_WIDTH, DEPTH]
rows:
  - [64, 2, 1024, 1, 64, 4096, 16, 4, 8]
  - [128, 2, 512, 1, 128, 4096, 16, 4, 8]
  - [256, 2, 256, 1024, 256, 4096, 64, 4, 8]
  - [256, 2, 32768, 1024, 128, 128, 16, 4, 8]
  - [256, 4, 1024, 1, 256, 4096, 16, 4, 32]
  - [256, 4, 1024, 1024, 64, 4096, 32, 4, 8]
  - [256, 8, 512, 1, 256, 128, 64, 4, 8]
  - [256, 8, 1024, 1, 64, 128, 32, 4, 32]
  - [512, 8, 1024, 1024, 32, 128, 64, 4, 8]
columns:
  - [128, 4, 1024, 1, 32, 4096, 64, 2, 32]
  - [128, 4, 1024, 1024, 64, 128, 64, 4, 8]
  - [128, 8, 512, 1, 128, 4096, 64, 4, 8]
  - [128, 8, 1024, 1, 256, 4096, 64, 4, 32]
  - [256, 8, 512, 1, 32, 4096, 64, 2, 32]
  - [256, 8, 512, 1, 64, 4096, 16, 2, 32]
  - [256, 8, 512, 1, 128, 4096, 16, 2, 8]
  - [256, 8, 1024, 1, 32, 128, 16, 4, 8]
  - [256, 8, 1024, 1, 256, 128, 64, 2, 8]
  - [256, 8, 1024, 1024, 256, 128, 64, 8, 32]

# These are nanoseconds on an H100, but for the shares. benchmarks/contract_costs.py fits them.
costs:
  # Starting
  launch: 785
  group: 40.3  # for each that a unit runs
  warp: 5.61  # for each in a group
  # How long an item takes alone
  batch: 151  # the wait for its loads
  element: 3.16
  mask: 5.14  # more for an element of a ragged row
  locating: 11.8  # a step in one of several runs
  shuffle: 22.9
  barrier: 56
  result_share: 0.11  # what each result of an output adds to those two
  # How long a warp keeps its unit from issuing others' instructions
  element_issue: 0.563
  mask_issue: 0.458
  locating_issue: 1.81
  barrier_issue: 2.33  # for each result
  store_issue: 2.28  # likewise
  # The caches
  unit_byte: 0.00275  # that a unit reads
  line: 0.075  # that a unit asks for
  byte: 0.000141  # from the second cache, for all units together
  waste_share: 0.216  # of `byte`, which each line adds that is touched in vain
  # Combining the splits
  partial_batch: 422  # the wait for a batch of partial totals
  polling: 120
  partial: 0.0492  # for each that the polling group reads
  polling_warp: 4.84  # for each barrier and result
  second_launch: 188
  second_result: 373
