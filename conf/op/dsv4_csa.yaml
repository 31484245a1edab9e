about: DeepSeek-V4's attention to each token's top-k rows of an FP8 cache.
module: runner.ops.deepseek_v4.csa
like: [_deepseek_v4_merge]
fields:
  top_k: {values: COUNTS, usual: [512, 1024]}
derived:
  reach: top_k
  all_keys: total(min(q_len, 1) * context_len, batch)
inputs:
  q: [queries, num_heads, head_dim]
  nope_cache: {shape: [pages, block_size, head_dim], dtype: uint8, idle_rows: idle_pages}
  rope_cache: {shape: [pages, block_size, 128], dtype: uint8, idle_rows: idle_pages}
  topk_indices: {shape: [queries, top_k], dtype: int32}
bytes: >-
  (head_dim + 128) * min(all_keys, pairs) + bytes_q + bytes_sinks + bytes_window_acc + 2 * bytes_window_l + bytes_out
negation: {inputs: [q, nope_cache, rope_cache, window_acc], signs: {out: -1}}
example: {batch: 2, num_heads: 8, head_dim: 128, block_size: 16, q_len: 8, context_len: 36, top_k: 32}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_ragged:dsv4_csa"}
  jax: {xla: "backends.jax.xla_ragged:dsv4_csa"}
