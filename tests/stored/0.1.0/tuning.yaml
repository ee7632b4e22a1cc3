# Written by nnbench tune. Delete this file to return to the shipped defaults.
version: 1
kernels:
  lrn_walk:
  - device: cpu-skylake-avx512-AMD EPYC
    when:
      elements: [65536, 131071]
      size: 4
      backward: 0
      reach: 2
      order: pixels
      channels: [32, 63]
      stride: [512, 1023]
      odd: 1
    set: {LONGEST: 12}
  contract:
  - device: cpu-skylake-avx512-AMD EPYC
    when:
      odd: 0
      elements: [32768, 65535]
      size: 4
      rows: 1
      length: [16, 31]
    set: {LOADS: 2}
