about: An activation of one half of each row, times the other half.
reference: runner.ops.rowwise.gated_activation:reference
like: [_rows]
fields:
  activation: {type: [silu, gelu, gelu_tanh, gpt_oss], default: silu, convention: true}
  gate: {type: [first, last, interleaved], default: first, convention: true}
inputs:
  x: [rows, 2 * width]
example: {dtype: bfloat16, rows: 8, width: 200}
kernels:
  cpu, cuda: {liger: "backends.libraries.liger:gated_activation"}
  cuda: {vllm: "backends.libraries.vllm:gated_activation", flashinfer: "backends.libraries.flash_infer:gated_activation"}
  ascend: {torch_npu: "backends.libraries.npu:gated_activation"}
