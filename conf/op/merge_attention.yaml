about: Joins two partial results of attention by their log-sum-exps.
reference: runner.ops.serving.merge_attention:reference
make: runner.ops.serving.merge_attention:make
fields:
  tokens: {hunt: extent}
  num_heads: {hunt: breadth, values: HEADS, usual: USUAL_HEADS}
  head_dim: {values: HEAD_DIMS, usual: USUAL_HEAD_DIMS}
  lse_base: {type: [e, "2"], default: e, convention: true}
inputs:
  a: &part [tokens, num_heads, head_dim]
  a_lse: &lse {shape: [tokens, num_heads], dtype: float32}
  b: *part
  b_lse: *lse
outputs: [out, lse]
probes:
  empty: when one part saw no key, and its LSE is minus infinity
  large: when both LSEs are in the hundreds
  apart: when the LSEs are hundreds apart
example: {dtype: bfloat16, tokens: 9, num_heads: 4, head_dim: 64}
kernels:
  cuda: {vllm: "backends.libraries.vllm:merge_attention", flashinfer: "backends.libraries.flash_infer:merge_attention"}
