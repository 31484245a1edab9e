about: Attention over sequences of different lengths that lie end to end. A mask is aligned to the bottom right.
reference: runner.ops.serving.varlen_attention:reference
make: runner.ops.serving.varlen_attention:make
undefined: runner.ops.serving.varlen_attention:undefined
like: [_heads]
fields:
  tokens: {hunt: extent}
  past_tokens: {type: count, default: 0, values: [1, 17, 64, 300]}
  causal: {default: false, values: [true]}
  window: {default: null, values: "WINDOWS if causal or window else []"}
  softcap: {type: float, default: null, values: [2.0]}
arguments: {causal: causal, window: window, softcap: softcap}
inputs:
  q: [tokens, num_heads, head_dim]
  k: [tokens + past_tokens, num_kv_heads, head_dim]
  v: [tokens + past_tokens, num_kv_heads, head_dim]
  cu_seqlens_q: {shape: [batch + 1], dtype: int32}
  cu_seqlens_k: {shape: [batch + 1], dtype: int32}
probes:
  uneven: when the sequences have different lengths
  empty: when every other sequence is empty
  padded: when the last sequence ends before the tensors do
flops: >-
  4 * batch * num_heads * head_dim * tokens / batch
  * min(window or tokens + past_tokens, past_tokens / batch + ((tokens / batch + 1) / 2 if causal else tokens / batch))
example: {dtype: bfloat16, batch: 3, num_heads: 4, num_kv_heads: 2, head_dim: 64, tokens: 50}
kernels:
  cuda: {flash_attn: "backends.cuda.flash_attention:varlen_attention"}
