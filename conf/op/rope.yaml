about: Rotary position embedding. Return the pair (q, k), or write it over them.
reference: runner.ops.serving.rope:reference
make: runner.ops.serving.rope:make
fields:
  tokens: {hunt: extent}
  num_heads: {hunt: breadth, values: HEADS, usual: USUAL_HEADS}
  num_kv_heads: {hunt: breadth, values: "first(HEADS, 8)"}
  head_dim: {values: HEAD_DIMS, usual: USUAL_HEAD_DIMS}
  rotary_dim: {default: null, values: [2, 16, 24, 32]}
  theta: {default: 10000.0}
  max_position: {default: 131072}
  style: {type: [neox, interleaved], default: neox, convention: true}
derived:
  rotated: rotary_dim or head_dim
arguments: {rotary_dim: rotated}
requires: [rotated <= head_dim, rotated % 2 == 0]
inputs:
  q: [tokens, num_heads, head_dim]
  k: [tokens, num_kv_heads, head_dim]
  positions: {shape: [tokens], dtype: int64}
updates: [q, k]
may_return_updates: true
probes:
  far: at positions just below max_position
  start: when every other position is 0
example: {dtype: bfloat16, tokens: 9, num_heads: 4, num_kv_heads: 2, head_dim: 64}
kernels:
  cpu, cuda: {liger: "backends.libraries.liger:rope"}
  cuda: {vllm: "backends.libraries.vllm:rope", flashinfer: "backends.libraries.flash_infer:rope"}
  ascend: {torch_npu: "backends.libraries.npu:rope"}
