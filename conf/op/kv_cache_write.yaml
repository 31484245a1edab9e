about: Stores new keys and values into a paged cache. Update the caches in place, or return them.
reference: runner.ops.serving.kv_cache_write:reference
make: runner.ops.serving.kv_cache_write:make
fields:
  tokens: {hunt: extent}
  num_kv_heads: {hunt: breadth, values: "first(HEADS, 8)", usual: [8, 1, 4]}
  head_dim: {values: HEAD_DIMS, usual: USUAL_HEAD_DIMS}
  block_size: {values: PAGE_SIZES, usual: USUAL_PAGE_SIZES}
  num_blocks: {default: null}
  kv_dtype: {type: [fp8], default: null, values: "['fp8']"}
derived:
  pages: num_blocks or 2 * ceil_div(tokens, block_size) + 1
  stored: "'float8_e4m3fn' if kv_dtype else dtype"
requires: [tokens <= pages * block_size]
inputs:
  k: &new {shape: [tokens, num_kv_heads, head_dim], grad: false}
  v: *new
  k_cache: &cache {shape: [pages, block_size, num_kv_heads, head_dim], dtype: stored, grad: false}
  v_cache: *cache
  slots: {shape: [tokens], dtype: int64}
  k_scale: &scale {shape: [1], dtype: float32, low: 0.01, high: 0.05, when: kv_dtype, grad: false}
  v_scale: *scale
updates: [k_cache, v_cache]
may_return_updates: true
probes:
  padding: when every other slot is -1
  ends: when the last slot and the first are written
bytes: 2 * (bytes_k + bytes_k_cache // (pages * block_size) * tokens)
hunt: {slim: {head_dim: 8, num_kv_heads: 1}}
example: {dtype: bfloat16, tokens: 9, num_kv_heads: 2, head_dim: 64, block_size: 16}
kernels:
  cuda: {vllm: "backends.libraries.vllm:kv_cache_write"}
  ascend: {torch_npu: "backends.libraries.npu:kv_cache_write"}
