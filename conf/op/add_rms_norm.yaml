about: A residual sum and its RMS norm. Return the pair (normed, sum), or write them over x and residual.
reference: runner.ops.rowwise.add_rms_norm:reference
like: [_rows]
fields:
  eps: {default: 1.0e-6}
  one_plus_weight: {default: false, convention: true}
inputs:
  x: [rows, width]
  residual: [rows, width]
  weight: [width]
updates: [x, residual]
may_return_updates: true
example: {dtype: bfloat16, rows: 8, width: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:add_rms_norm"}
  cpu, cuda: {liger: "backends.libraries.liger:add_rms_norm"}
  cuda: {vllm: "backends.libraries.vllm:add_rms_norm", flashinfer: "backends.libraries.flash_infer:add_rms_norm"}
  ascend: {torch_npu: "backends.libraries.npu:add_rms_norm"}
