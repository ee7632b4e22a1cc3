# The costs in the planner's estimates: nanoseconds, unless they are called a factor. benchmarks/lstm_costs.py fits them
# to the times in reports/lstm-plans.csv.

layer:  # used in planner.py
  launch: 2420  # the gap between two launches
  prepare: 4440  # of prepare.cl
  prepare_byte: 0.00052  # of x that it writes
  update: 42.5  # of update.cl
  update_round: 1810  # for each cell that its work-items take in turn

solo:  # used in solo/__init__.py
  start: 4250  # of the launch
  step: 234  # with the cell update
  fused_step: 1.65  # more if fused
  product: 21  # for each product of a chunk with 32 cells
  x_chunk: 0.0289  # factor: what a chunk of x takes of a chunk of h
  extra_wave: 75  # for each chunk of each further wave of groups

resident_mma:  # used in resident/estimates.py
  start: 4570  # of the launch
  fragment: 6.22  # to load one warp's fragment of weights
  prepare_byte: 0.159  # of x that a fused group prepares
  mma: 2.18  # for each cell and tile of a chunk
  lone_chunk: 29.5  # more for each plane of a chunk, with one band
  split_crowding: 0.499  # factor: the least warps for each tensor core, by plane
  summing: 0.517  # for each cell and tile of a warp's partial sums
  warp: 0.346  # for each warp's partial sums
  band: 88.2  # for each band, with the cell update
  ragged: 12.6  # if some warps have no last chunk
  x_share: 0.741  # factor: what a chunk of x takes of a chunk of h
  x_summing: 184  # for the separate sums of split x
  kept: 0.965  # for each warp's fragment in local memory
  streamed_byte: 0.00816  # of weights that a group reads again for each band
  missed_byte: 0.000179  # of weights that the cache cannot keep
  handoff: 441  # of h, through the cache
  handoff_group: 1.9  # more for each group that shares a row
  load_byte: 0.00923  # of a band, while nothing else runs
  projection: 1120  # of its handoff
  projection_load: 2.18  # factor: on the loads of the projection's operand
  banded_handoff: 1.27  # factor: what shows of the handoff where there are several bands
  banded_load: 0.383  # factor: what shows there of each band's loads
  two_wide_bands: 7.7  # for each cell, where two bands have two tiles each
  hidden_x: 0.0275  # factor: what shows of the product of x where there is one band
  idle_handoff: 218  # the most of that product that the handoff can hide
  uncached_inputs: 43.3  # for a step whose W x comes from memory
  looped_band: 443  # more for a band that is not unrolled
  norm: 2220  # for each exchange of a layer norm
  norm_poll: 105  # more for each group whose sums a work-item polls in it
  stepwise: 208  # for each wave of a stepwise launch
  reload: 10.4  # to load one warp's fragment again in such a launch

resident_fma:  # used in resident/estimates.py
  start: 4470  # of the launch
  fragment: 5.48  # to load one warp's fragment of weights
  prepare_byte: 0.0949  # of x that a fused group prepares
  fma: 3.11  # for four of a warp's multiply-adds
  local_load: 0.0423  # for a warp's load from local memory
  lone_warp: 1.17  # factor: the warps whose time a scheduler takes where it has only one
  piece: 2.28  # for each vector that a work-item copies there
  part: 8.35  # for each partial sum of a cell
  share: 0.185  # for each row of a warp's partial sums
  band: 206  # for each band, with the cell update
  barrier: 41.1  # for each further barrier
  streaming: 116  # for a band, if any fragment is not in registers
  streamed_fragment: 3.21  # for each fragment that is not in registers
  widened_fragment: 6.08  # the same in 16 bits
  x_share: 0.852  # factor: what a chunk of x takes of a chunk of h
  streamed_byte: 0.00668  # of weights that a group reads again for each band
  missed_byte: 0.000184  # of weights that the cache cannot keep
  handoff: 263  # of h, through the cache
  handoff_group: 2.14  # more for each group that shares a row
  load_byte: 0.0113  # of a band, while nothing else runs
  projection: 297  # of its handoff
  banded_handoff: 0.03  # factor: what shows of the handoff where there are several bands
  banded_load: 0.623  # factor: what shows there of each band's loads
  hidden_x: 0.0599  # factor: what shows of the product of x where there is one band
  idle_handoff: 263  # the most of that product that the handoff can hide
  uncached_inputs: 40.7  # for a step whose W x comes from memory
  looped_band: 123  # more for a band that is not unrolled
  stepwise: 26.4  # for each wave of a stepwise launch
  reload: 5.63  # to load one warp's fragment again in such a launch

wgmma:  # used in tiles/ and streamed/estimates.py
  kblock: 5.05  # for each k-block
  product: 0.0184  # for each sum of the tile, in a k-block
  split_product: 0.0274  # the same in f32
  row: 0.346  # for each row of a k-block
  column: 0.282  # for each column that is not kept
  input_start: 1710  # of the launch of the input product
  input_tile: 325  # for each of its tiles
  store: 0.0813  # for each two bytes that it stores
  start: 6150  # of the recurrence's launch
  update: 0.0363  # for each sum, in its epilogue
  handoff: 2110  # from step to step, by a counter
  tile: 752  # for each tile of the recurrence
  lone_update: 3.7  # factor: on the epilogue, where no second consumer hides it
  crowding: 1.04  # factor: on a tile, with several waves or three warpgroups
  projection: 1.46  # factor: what a projection's handoff takes of a step's
  stationary_start: 8570  # of a launch with weight-stationary warpgroups
  stationary_tile: 663  # for each of their tiles
  stationary_kblock: 90  # for each of their k-blocks
  stationary_inputs: 1190  # for a step that reads W x
  stationary_handoff: 2740  # from step to step
  stationary_latency: 101  # for each k-block of h that the next step waits for

mma:  # used in tiles/ and streamed/estimates.py
  kblock: 155  # a k-block's least time
  product: 0.0209  # for each sum of the tile, in a k-block
  local_load: 1.11  # for each of a warp's loads in one step along k, over a k-block
  copy: 0.979  # for each row or column of a k-block
  few_warps: 0.01  # factor: idleness, over the number of a multiprocessor's warps
  input_start: 1410  # of the launch of the input product
  input_tile: 431  # for each of its tiles
  store: 0.0693  # for each two bytes that it stores
  start: 5260  # of the recurrence's launch
  tile: 1760  # for each of its tiles
  update: 0.0855  # for each sum, in its epilogue
  handoff: 66.3  # from step to step, by a counter
  fused_tile: 127  # more for a tile that multiplies x too
  missed_byte: 0.0002  # of weights that the cache cannot keep

fma:  # used in tiles/ and streamed/estimates.py
  kblock: 490  # a k-block's least time
  product: 0.122  # for each sum of the tile, in a k-block
  local_load: 4.15  # for each of a warp's loads in one step along k, over a k-block
  copy: 1.11  # for each row or column of a k-block
  few_warps: 0.578  # factor: idleness, over the number of a multiprocessor's warps
  input_start: 129  # of the launch of the input product
  input_tile: 806  # for each of its tiles
  store: 0.109  # for each two bytes that it stores
  start: 458  # of the recurrence's launch
  tile: 471  # for each of its tiles
  update: 0.557  # for each sum, in its epilogue
  handoff: 1200  # from step to step, by a counter
  fused_tile: 169  # more for a tile that multiplies x too
  missed_byte: 0.0002  # of weights that the cache cannot keep
