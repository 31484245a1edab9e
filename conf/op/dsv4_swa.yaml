about: >-
  DeepSeek-V4's attention to the latest tokens, which it stores first. It gives a partial result for the other two ops
  to merge. With normalize it gives a final result, with sinks.
module: runner.ops.deepseek_v4.swa
like: [_deepseek_v4]
fields:
  window: {default: 128, values: WINDOWS}
  normalize: {default: false}
derived:
  reach: window
inputs:
  q: [queries, num_heads, head_dim]
  new_kv: {shape: [queries, head_dim], grad: false}
  kv_cache: {shape: [pages, block_size, 2 * head_dim], axes: [page, slot, byte], dtype: uint8, idle_rows: idle_pages}
  sinks: {shape: [num_heads], dtype: float32, when: normalize}
updates: [kv_cache]
may_return_updates: true
outputs:
  # A partial result is relative to the largest score, so its gradient would jump with every near tie.
  out: {shape: [queries, num_heads, head_dim], axes: [token, head, channel], grad: normalize}
  l: &partial {shape: [queries, num_heads], dtype: float32, axes: [token, head], when: not normalize, grad: false}
  m: *partial
arguments: {window: window}
always_needed: [window]
passed_as_none: [sinks]
bytes: 2 * head_dim * keys_read + bytes_q + bytes_new_kv + bytes_sinks + bytes_out + bytes_l + bytes_m
negation: {inputs: [q, new_kv, kv_cache], signs: {out: -1, l: 1, m: 1}}
example: {batch: 2, num_heads: 8, head_dim: 128, block_size: 16, q_len: 8, context_len: 100, window: 32}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_ragged:dsv4_swa"}
  jax: {xla: "backends.jax.xla_ragged:dsv4_swa"}
