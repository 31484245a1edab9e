about: Causal attention over a paged cache, for a batch that mixes decode and prefill.
module: runner.ops.attention.ragged_paged_attention
like: [_scores, _ragged]
fields:
  window: {default: null, values: WINDOWS}
derived:
  reach: window or context_len
inputs:
  q: [queries, num_heads, head_dim]
  k_cache: &cache {shape: [pages, block_size, num_kv_heads, head_dim], dtype: kv_type, idle_rows: idle_pages}
  v_cache: {<<: *cache, shape: [pages, block_size, num_kv_heads, value_dim]}
outputs:
  out: {shape: [queries, num_heads, value_dim], axes: [token, head, channel]}
arguments: {window: window}
passed_as_none: [window]
flops: 2 * num_heads * (head_dim + value_dim) * pairs
bytes: (bytes_k_cache + bytes_v_cache) // slots * keys_read + bytes_q + bytes_out
negation: {inputs: [q, k_cache, v_cache], signs: {out: -1}}
example: {dtype: bfloat16, batch: 4, num_heads: 8, num_kv_heads: 2, head_dim: 128, block_size: 16, q_len: 3, context_len: 100}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_ragged:ragged_paged_attention"}
  jax: {xla: "backends.jax.xla_ragged:ragged_paged_attention", pallas: "backends.jax.pallas_paged:ragged_paged_attention"}
