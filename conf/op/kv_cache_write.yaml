about: Stores new keys and values into a paged cache. Update the caches in place, or return them.
reference: runner.ops.serving.kv_cache_write:reference
make: runner.ops.serving.kv_cache_write:make
fields:
  tokens: {hunt: extent}
  num_kv_heads: {hunt: breadth, values: "first(HEADS, 8)", usual: [8, 1, 4]}
  head_dim: {values: HEAD_DIMS, usual: USUAL_HEAD_DIMS}
  block_size: {values: PAGE_SIZES, usual: USUAL_PAGE_SIZES}
  num_blocks: {default: null, values: [1, 3, 300]}
  kv_dtype: {type: [fp8], default: null, values: "['fp8']"}
derived:
  least_pages: 2 * ceil_div(tokens, block_size) + 1
  # In a far larger pool the pages in use are at the top, and the rest is never touched.
  surplus_pages: (num_blocks or 0) - 4 * least_pages
  idle_pages: surplus_pages if surplus_pages * block_size > 2**18 and not strided else 0
  pages: (num_blocks or least_pages) - idle_pages
  stored: "'float8_e4m3fn' if kv_dtype else dtype"
requires: [tokens <= pages * block_size]
inputs:
  k: &new {shape: [tokens, num_kv_heads, head_dim], grad: false}
  v: *new
  k_cache: &cache {shape: [pages, block_size, num_kv_heads, head_dim], dtype: stored, grad: false, idle_rows: idle_pages}
  v_cache: *cache
  slots: {shape: [tokens], dtype: int64, shift: idle_pages * block_size}
  k_scale: &scale {shape: [1], dtype: float32, low: 0.01, high: 0.05, when: kv_dtype, grad: false}
  v_scale: *scale
updates: [k_cache, v_cache]
may_return_updates: true
probes:
  padding: when every other slot is -1
  ends: when the last slot and the first are written
bytes: 2 * (bytes_k + bytes_k_cache // (pages * block_size) * tokens)
hunt:
  slim: {head_dim: 8, num_kv_heads: 1}
  tight: {num_blocks: null}
  search: runner.ops.serving.search.CacheSearch
example: {dtype: bfloat16, tokens: 9, num_kv_heads: 2, head_dim: 64, block_size: 16}
kernels:
  cuda: {vllm: "backends.libraries.vllm:kv_cache_write"}
  ascend: {torch_npu: "backends.libraries.npu:kv_cache_write"}
