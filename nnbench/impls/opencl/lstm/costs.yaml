layer: {launch: 2200, prepare: 3100, prepare_byte: 0.0005, update: 2000, update_round: 500}
solo: {start: 3800, step: 200, fused_step: 25, product: 20, x_chunk: 0.75, extra_wave: 75}
resident_mma: {start: 4400, fragment: 12, prepare_byte: 0.265, mma: 2.4, lone_chunk: 12, split_crowding: 0.7, summing: 0.61,
  band: 130, ragged: 40, x_share: 0.5, x_summing: 210, kept: 5.8, streamed_byte: 0.01, missed_byte: 0.00019, handoff: 360,
  handoff_group: 2.4, load_byte: 0.0078, projection: 790, projection_load: 2.2, banded_handoff: 1.3, two_wide_bands: 18,
  hidden_x: 0.5, uncached_inputs: 110, looped_band: 50, norm: 900, stepwise: 1500, reload: 8}
resident_fma: {start: 4400, fragment: 12, prepare_byte: 0.265, fma: 2.5, local_load: 1.0, piece: 20, part: 5, share: 3,
  band: 300, barrier: 40, x_share: 1.0, streamed_byte: 0.015, missed_byte: 0.00019, handoff: 360, handoff_group: 2.4,
  load_byte: 0.0078, projection: 500, banded_handoff: 0.5, hidden_x: 0.5, uncached_inputs: 110, looped_band: 50, stepwise: 1500, reload: 8}
wgmma: {kblock: 76, product: 0.00952, split_product: 0.01429, row: 0.36, column: 0.6, input_start: 2300, input_tile: 960,
  store: 0.026, start: 5800, update: 0.13, handoff: 1500, tile: 80, lone_update: 1.9, crowding: 1.13, projection: 0.77,
  stationary_start: 9000, stationary_tile: 640, stationary_kblock: 80, stationary_inputs: 500, stationary_handoff: 2500,
  stationary_latency: 95}
mma: {kblock: 100, product: 0.02, local_load: 4.0, copy: 0.6, few_warps: 0.5, input_start: 2500, input_tile: 1500,
  store: 0.03, start: 3000, tile: 1500, update: 0.15, handoff: 1200, fused_tile: 500, missed_byte: 0.0002}
fma: {kblock: 500, product: 0.14, local_load: 4.0, copy: 0.6, few_warps: 0.5, input_start: 2500, input_tile: 1500,
  store: 0.03, start: 3000, tile: 1500, update: 0.25, handoff: 1200, fused_tile: 500, missed_byte: 0.0002}
