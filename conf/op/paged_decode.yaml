about: One new query for each sequence attends to a paged KV cache.
module: runner.ops.attention.paged_decode
like: [_scores, _paged]
fields:
  window: {default: null, values: WINDOWS}
derived:
  keys_read: total(min(context_len, window), batch) if window else tokens
arguments: {window: window}
inputs:
  q: [batch, num_heads, head_dim]
  k_cache: &cache {shape: [pages, block_size, num_kv_heads, head_dim], dtype: kv_type, idle_rows: idle_pages}
  v_cache: {<<: *cache, shape: [pages, block_size, num_kv_heads, value_dim]}
outputs:
  out: {shape: [batch, num_heads, value_dim], axes: [sequence, head, channel]}
flops: 2 * keys_read * num_heads * (head_dim + value_dim)
bytes: (bytes_k_cache + bytes_v_cache) // slots * keys_read + bytes_q + bytes_out
negation: {inputs: [q, k_cache, v_cache], signs: {out: -1}}
example: {dtype: bfloat16, batch: 4, num_heads: 8, num_kv_heads: 2, head_dim: 64, block_size: 16, context_len: 300}
kernels:
  ascend:
    npu_fused_infer_attention_score: backends.ascend.npu_attention:fused_decode
    npu_incre_flash_attention: backends.ascend.npu_attention:incremental_decode
    _npu_paged_attention: backends.ascend.npu_attention:atb_decode
  cpu, cuda, ascend: {torch: "backends.common.torch_attention:paged_decode"}
  cpu, cuda: {triton: "backends.common.triton_launch:paged_decode"}
  cpu, ascend: {pa_highperf: "backends.ascend.pa_highperf:paged_decode"}
  cuda:
    flash_attn: backends.cuda.flash_attention:paged_decode
    flash_attn_3: backends.cuda.flash_attention:paged_decode_3
    flash_attn_4: backends.cuda.flash_attention:paged_decode_4
    flashinfer: backends.cuda.flash_infer:paged_decode
  jax: {xla: "backends.jax.xla_ragged:paged_decode", pallas: "backends.jax.pallas_paged:paged_decode"}
