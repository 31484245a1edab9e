about: Mamba's state-space scan, with a carried state.
reference: runner.ops.recurrent.selective_scan:reference
make: runner.ops.recurrent.selective_scan:make
fields:
  batch: {hunt: count}
  channels: {hunt: extent}
  seq_len: {hunt: extent}
  state_size: {default: 16, values: [1, 8, 16, 17, 64, 128]}
inputs:
  u: &tokens [batch, channels, seq_len]
  delta: *tokens
  A: {shape: [channels, state_size], dtype: float32, low: -4, high: -0.05}
  B: &mix [batch, state_size, seq_len]
  C: *mix
  D: {shape: [channels], dtype: float32}
  z: *tokens
  delta_bias: {shape: [channels], dtype: float32, low: -3, high: 0}
  initial_state: {shape: [batch, channels, state_size], dtype: float32}
outputs: [out, final_state]
probes:
  long_steps: when some steps are so long that their exponential overflows
flops: 7 * batch * channels * seq_len * state_size
example: {dtype: bfloat16, batch: 2, channels: 12, seq_len: 19}
