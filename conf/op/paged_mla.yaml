about: Latent attention. The new tokens are stored first. A token's latent part is also its value.
module: runner.ops.attention.paged_mla
like: [_softmax, _ragged]
fields:
  kv_lora_rank: {values: HEAD_DIMS, usual: [512, 256]}
  rope_dim: {values: "first(HEAD_DIMS, 12)", usual: [64, 32]}
derived:
  key_dim: kv_lora_rank + rope_dim
  reach: context_len
inputs:
  q_nope: [queries, num_heads, kv_lora_rank]
  q_pe: [queries, num_heads, rope_dim]
  # What is stored into a cache gets no gradient.
  new_kv_c: {shape: [queries, kv_lora_rank], grad: false}
  new_k_pe: {shape: [queries, rope_dim], grad: false}
  kv_cache: {shape: [pages, block_size, key_dim], axes: [page, slot, channel], idle_rows: idle_pages, grad: false}
updates: [kv_cache]
may_return_updates: true
outputs:
  out: {shape: [queries, num_heads, kv_lora_rank], axes: [token, head, channel]}
flops: 2 * num_heads * (key_dim + kv_lora_rank) * pairs
bytes: bytes_kv_cache // slots * keys_read + bytes_q_nope + bytes_q_pe + bytes_new_kv_c + bytes_new_k_pe + bytes_out
negation: {inputs: [q_nope, q_pe, new_kv_c, new_k_pe, kv_cache], signs: {out: -1}}
hunt:
  slim: {kv_lora_rank: 8, rope_dim: 8}
example: {dtype: bfloat16, batch: 4, num_heads: 8, kv_lora_rank: 128, rope_dim: 32, block_size: 16, context_len: 100}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_ragged:paged_mla"}
  jax: {xla: "backends.jax.xla_ragged:paged_mla"}
