about: Quantises each row to FP8, INT8, NVFP4 or MXFP4, and gives the codes and their scales.
reference: runner.ops.quantised.quantize:reference
make: runner.ops.quantised.quantize:make
like: [_rows, _quantised]
fields:
  width: {hunt: extent, values: "block * first(COUNTS, 14) if block else LENGTHS"}
  least_amax: {default: 1.0e-10, convention: [0.0, 1.0e-12, 1.0e-10, 1.0e-4, 0.001953125]}
  scale_rounding: {type: [usual, up], default: usual, convention: true}
requires: [not block or width % block == 0]
inputs:
  x: {shape: [rows, width], grad: false}
  global_scale: {shape: [1], dtype: float32, low: 100, high: 500, when: format == 'nvfp4', grad: false}
outputs: [q, scale]
probes:
  zero_blocks: when every other block is all zero
example: {dtype: bfloat16, rows: 8, width: 256}
kernels:
  cuda: {vllm: "backends.libraries.vllm:quantize"}
  ascend: {torch_npu: "backends.libraries.npu:quantize"}
