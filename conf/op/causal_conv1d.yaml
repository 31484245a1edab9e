about: A short convolution of each channel over its past, with a carried state.
reference: runner.ops.recurrent.causal_conv1d:reference
fields:
  batch: {hunt: count}
  channels: {hunt: extent}
  seq_len: {hunt: extent}
  taps: {default: 4, values: [2, 3, 4]}
  activation: {type: [silu, none], default: silu, convention: true}
requires: [taps > 1]
inputs:
  x: [batch, channels, seq_len]
  weight: [channels, taps]
  bias: [channels]
  initial_state: [batch, channels, taps - 1]
outputs: [out, final_state]
flops: 2 * batch * channels * seq_len * taps
example: {dtype: bfloat16, batch: 2, channels: 40, seq_len: 19}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:causal_conv1d"}
  cpu, cuda: {fla: "backends.libraries.fla:causal_conv1d"}
