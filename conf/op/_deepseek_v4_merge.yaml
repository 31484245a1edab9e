# Shared by the DeepSeek-V4 ops that merge their result with the sinks and the sliding window's partial result.
like: [_deepseek_v4]
inputs:
  sinks: {shape: [num_heads], dtype: float32}
  window_acc: [queries, num_heads, head_dim]
  window_l: {shape: [queries, num_heads], dtype: float32}
  window_m: {shape: [queries, num_heads], dtype: float32}
  context_lens: {shape: [batch], dtype: int32, needed: false}
