about: Each row divided by its root mean square, times a weight.
reference: runner.ops.rowwise.rms_norm:reference
like: [_rows]
fields:
  eps: {default: 1.0e-6}
  one_plus_weight: {default: false, convention: true}
inputs:
  x: [rows, width]
  weight: [width]
example: {dtype: bfloat16, rows: 8, width: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:rms_norm"}
  cpu, cuda: {liger: "backends.libraries.liger:rms_norm", fla: "backends.libraries.fla:rms_norm"}
  cuda: {vllm: "backends.libraries.vllm:rms_norm", flashinfer: "backends.libraries.flash_infer:rms_norm"}
  ascend: {torch_npu: "backends.libraries.npu:rms_norm"}
