# The costs in the planner's estimates: nanoseconds, unless they are called a factor. benchmarks/lstm_costs.py fits them
# to the times in reports/lstm-plans.csv.

layer:  # used in planner.py
  launch: 2440  # the gap between two launches
  prepare: 4410  # of prepare.cl
  prepare_byte: 0.000526  # of x that it writes
  update: 30  # of update.cl
  update_round: 1810  # for each cell that its work-items take in turn

solo:  # used in solo/__init__.py
  start: 7630  # of the launch
  fused_start: 3160  # the same if fused
  step: 162  # with the cell update
  chunk: 42.7  # more for each chunk of h
  fused_step: 62.6  # more if fused
  product: 15.1  # for each product of a chunk with 32 cells
  x_chunk: 0.177  # factor: what a chunk of x takes of a chunk of h
  extra_wave: 94.6  # for each chunk of each further wave of groups

resident_mma:  # used in resident/estimates.py
  start: 4660  # of the launch
  fragment: 6.13  # to load one warp's fragment of weights
  prepare_byte: 0.225  # of x that a fused group prepares
  mma: 2.28  # for each cell and tile of a chunk
  lone_chunk: 27.9  # more for each plane of a chunk, with one band
  split_crowding: 0.499  # factor: the least warps for each tensor core, by plane
  summing: 0.545  # for each cell and tile of a warp's partial sums
  warp: 0.0629  # for each warp's partial sums
  band: 142  # for each band, with the cell update
  ragged: 10  # if some warps have no last chunk
  x_share: 0.701  # factor: what a chunk of x takes of a chunk of h
  x_summing: 192  # for the separate sums of split x
  kept: 0.747  # for each warp's fragment in local memory
  kept_wait: 0.988  # more for each such fragment, however few the warps are
  streamed_byte: 0.00804  # of weights that a group reads again for each band
  missed_byte: 0.00018  # of weights that the cache cannot keep
  handoff: 377  # of h, through the cache
  handoff_group: 2.2  # more for each group that shares a row
  load_byte: 0.00651  # of a band, while nothing else runs
  projection: 1000  # of its handoff
  projection_chunk: 8.13  # for each of its chunks
  projection_load: 3.84  # factor: on the loads of the projection's operand
  banded_handoff: 1.18  # factor: what shows of the handoff where there are several bands
  banded_load: 0.355  # factor: what shows there of each band's loads
  two_wide_bands: 9.18  # for each cell, where two bands have two tiles each
  hidden_x: 0.00992  # factor: what shows of the product of x where there is one band
  idle_handoff: 207  # the most of that product that the handoff can hide
  uncached_inputs: 300  # for a step whose W x comes from memory
  looped_band: 396  # more for a band that is not unrolled
  norm: 2230  # for each exchange of a layer norm
  norm_poll: 102  # more for each group whose sums a work-item polls in it
  stepwise: 105  # for each wave of a stepwise launch
  reload: 10.7  # to load one warp's fragment again in such a launch

resident_fma:  # used in resident/estimates.py
  start: 4500  # of the launch
  fragment: 5.18  # to load one warp's fragment of weights
  prepare_byte: 0.134  # of x that a fused group prepares
  fma: 3.11  # for four of a warp's multiply-adds
  local_load: 0.0306  # for a warp's load from local memory
  lone_warp: 1.2  # factor: the warps whose time a scheduler takes where it has only one
  piece: 0.825  # for each vector that a work-item copies there
  part: 8.11  # for each partial sum of a cell
  share: 1.28  # for each row of a warp's partial sums
  band: 218  # for each band, with the cell update
  barrier: 50.2  # for each further barrier
  streaming: 116  # for a band, if any fragment is not in registers
  streamed_fragment: 3.25  # for each fragment that is not in registers
  widened_fragment: 6.12  # the same in 16 bits
  x_share: 0.826  # factor: what a chunk of x takes of a chunk of h
  streamed_byte: 0.00674  # of weights that a group reads again for each band
  missed_byte: 0.000183  # of weights that the cache cannot keep
  handoff: 238  # of h, through the cache
  handoff_group: 2.31  # more for each group that shares a row
  load_byte: 0.0101  # of a band, while nothing else runs
  projection: 257  # of its handoff
  banded_handoff: 0.0152  # factor: what shows of the handoff where there are several bands
  banded_load: 0.446  # factor: what shows there of each band's loads
  hidden_x: 0.107  # factor: what shows of the product of x where there is one band
  idle_handoff: 263  # the most of that product that the handoff can hide
  uncached_inputs: 41.7  # for a step whose W x comes from memory
  looped_band: 127  # more for a band that is not unrolled
  stepwise: 23.4  # for each wave of a stepwise launch
  reload: 5.55  # to load one warp's fragment again in such a launch

wgmma:  # used in tiles/ and streamed/estimates.py
  kblock: 4.19  # for each k-block
  product: 0.0176  # for each sum of the tile, in a k-block
  split_product: 0.0259  # the same in f32
  row: 0.395  # for each row of a k-block
  column: 0.282  # for each column that is not kept
  input_start: 1460  # of the launch of the input product
  input_tile: 259  # for each of its tiles
  store: 0.111  # for each two bytes that it stores
  start: 6210  # of the recurrence's launch
  update: 0.0297  # for each sum, in its epilogue
  handoff: 2190  # from step to step, by a counter
  tile: 769  # for each tile of the recurrence
  lone_update: 4.86  # factor: on the epilogue, where no second consumer hides it
  crowding: 1.04  # factor: on a tile, with several waves or three warpgroups
  projection: 1.48  # factor: what a projection's handoff takes of a step's
  stationary_start: 8450  # of a launch with weight-stationary warpgroups
  stationary_tile: 663  # for each of their tiles
  stationary_kblock: 90.1  # for each of their k-blocks
  stationary_inputs: 1300  # for a step that reads W x
  stationary_handoff: 2770  # from step to step
  stationary_latency: 101  # for each k-block of h that the next step waits for

mma:  # used in tiles/ and streamed/estimates.py
  kblock: 155  # a k-block's least time
  product: 0.021  # for each sum of the tile, in a k-block
  local_load: 0.722  # for each of a warp's loads in one step along k, over a k-block
  copy: 0.979  # for each row or column of a k-block
  few_warps: 0.00893  # factor: idleness, over the number of a multiprocessor's warps
  input_start: 491  # of the launch of the input product
  input_tile: 1480  # for each of its tiles
  store: 0.0585  # for each two bytes that it stores
  start: 5400  # of the recurrence's launch
  tile: 1850  # for each of its tiles
  update: 0.105  # for each sum, in its epilogue
  handoff: 41.2  # from step to step, by a counter
  fused_tile: 328  # more for a tile that multiplies x too
  missed_byte: 0.0002  # of weights that the cache cannot keep

fma:  # used in tiles/ and streamed/estimates.py
  kblock: 472  # a k-block's least time
  product: 0.119  # for each sum of the tile, in a k-block
  local_load: 4.17  # for each of a warp's loads in one step along k, over a k-block
  copy: 1.16  # for each row or column of a k-block
  few_warps: 0.587  # factor: idleness, over the number of a multiprocessor's warps
  input_start: 43.3  # of the launch of the input product
  input_tile: 1020  # for each of its tiles
  store: 0.142  # for each two bytes that it stores
  start: 227  # of the recurrence's launch
  tile: 559  # for each of its tiles
  update: 0.626  # for each sum, in its epilogue
  handoff: 1200  # from step to step, by a counter
  fused_tile: 143  # more for a tile that multiplies x too
  missed_byte: 0.0002  # of weights that the cache cannot keep

backward:  # used in the estimates of training's backward recurrences
  mma_band: 91.1  # more for a resident recurrence's only band
  banded_chunk: 127  # more for each chunk of each of several bands
  fma_band: 22.5  # more for a band of multiply-adds
  fma_group: 4.79  # for each group that shares its rows
  fma_weights: 0.461  # factor: on the time to fetch its weights
  shown_epilogue: 0.847  # factor: what a second consumer cannot hide of the next three
  update: 1.01  # more for each sum of a tile that a group finishes
  exchange: 17.4  # of partial sums, where groups share a tile's k
  partial_sum: 0.229  # more for each of them
