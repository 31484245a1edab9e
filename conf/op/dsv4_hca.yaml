about: DeepSeek-V4's attention to the first rows of a byte-split bfloat16 cache.
module: runner.ops.deepseek_v4.hca
like: [_deepseek_v4_merge]
derived:
  reach: context_len
inputs:
  q: [queries, num_heads, head_dim]
  kv_cache: {shape: [pages, block_size, 2 * head_dim], dtype: uint8, idle_rows: idle_pages}
  lens_to_attend: {shape: [queries], dtype: int32}
bytes: 2 * head_dim * keys_read + bytes_q + bytes_sinks + bytes_window_acc + 2 * bytes_window_l + bytes_out
negation: {inputs: [q, kv_cache, window_acc], signs: {out: -1}}
example: {batch: 2, num_heads: 8, head_dim: 128, block_size: 16, q_len: 8, context_len: 100}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_ragged:dsv4_hca"}
  jax: {xla: "backends.jax.xla_ragged:dsv4_hca"}
