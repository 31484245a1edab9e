about: Dense attention, with the mask aligned to the bottom right.
module: runner.ops.attention.dense
like: [_scores]
# A hunt only turns options on, as a kernel may rely on one that its case sets.
fields:
  q_len: {hunt: extent}
  kv_len: {type: count, hunt: extent}
  causal: {default: false, values: [true]}
  window: {default: null, values: "WINDOWS if causal or window else []"}
  bias: {default: false, values: [true]}
  return_lse: {default: false, values: [true]}
  layout: {type: [HND, NHD], default: HND, values: "['NHD']"}
derived:
  heads_first: layout == 'HND'
  q_dims: "[batch, num_heads, q_len, head_dim] if heads_first else [batch, q_len, num_heads, head_dim]"
  kv_dims: "[batch, num_kv_heads, kv_len, head_dim] if heads_first else [batch, kv_len, num_kv_heads, head_dim]"
  out_dims: "[batch, num_heads, q_len, value_dim] if heads_first else [batch, q_len, num_heads, value_dim]"
  v_dims: "[batch, num_kv_heads, kv_len, value_dim] if heads_first else [batch, kv_len, num_kv_heads, value_dim]"
  # The (query, key) pairs of one head that the mask allows.
  behind_window: triangle(kv_len - window) - triangle(kv_len - q_len - window) if window else 0
  pairs: (triangle(kv_len) - triangle(kv_len - q_len) if causal else q_len * kv_len) - behind_window
inputs:
  q: &rows
    shape: q_dims
    axes: "['sequence', 'head', 'row', 'channel'] if heads_first else ['sequence', 'row', 'head', 'channel']"
  k: &keys
    shape: kv_dims
    dtype: kv_type
    axes: "['sequence', 'head', 'key', 'channel'] if heads_first else ['sequence', 'key', 'head', 'channel']"
  v: {<<: *keys, shape: v_dims}
  bias: {shape: [batch, num_heads, q_len, kv_len], axes: [sequence, head, row, key], when: bias}
outputs:
  out: {<<: *rows, shape: out_dims}
  lse: {shape: [batch, num_heads, q_len], dtype: float32, axes: [sequence, head, row], when: return_lse, grad: false}
arguments: {causal: causal, window: window, return_lse: return_lse, layout: layout}
passed_as_none: [window, bias]
flops: 2 * batch * num_heads * (head_dim + value_dim) * pairs
backward_flops: 2 * batch * num_heads * (3 * head_dim + 2 * value_dim) * pairs  # five products, as the scores are computed again
negation: {inputs: [q, k, v], signs: {out: -1, lse: 1}}
half:
  - {when: batch > 1, set: {batch: batch // 2}, front: true}
  - when: max(q_len, kv_len) > 1
    set: {q_len: "max(1, q_len // 2)", kv_len: "max(kv_len // 2, min(kv_len, 1))"}
hunt:
  together: [[kv_len, q_len]]
  empty: {kv_len: 0}
  far: {batch: end, q_len: end}
  search: runner.ops.attention.search.DenseSearch
example: {dtype: bfloat16, batch: 2, num_heads: 4, num_kv_heads: 2, head_dim: 64, q_len: 128, kv_len: 128}
kernels:
  ascend: {npu_fused_infer_attention_score: "backends.ascend.npu_attention:fused_prefill"}
  cpu, cuda, ascend:
    torch: backends.common.torch_attention:attention
    int8_qk: backends.common.int8_attention:attention
  cpu, cuda: {sdpa: "backends.common.sdpa:attention", sage: "backends.cuda.sage:attention"}
  cuda:
    flash_attn: backends.cuda.flash_attention:attention
    flash_attn_3: backends.cuda.flash_attention:attention_3
    flash_attn_4: backends.cuda.flash_attention:attention_4
  jax: {xla: "backends.jax.xla_dense:attention", pallas: "backends.jax.pallas_attention:attention"}
