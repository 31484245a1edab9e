about: An indexer's score for each cached token. It is the token's scale times a weighted sum, over heads, of ReLU(q·k).
module: runner.ops.attention.paged_mqa_logits
like: [_paged]
fixed_dtype: float8_e4m3fn
fields:
  next_n: {hunt: count, values: [1, 2, 3, 4, 5, 6, 7, 8, 9], usual: [1, 2, 4, 3]}
  num_heads: {hunt: breadth, values: HEADS, usual: USUAL_HEADS}
  head_dim: {values: HEAD_DIMS, usual: [128, 64]}
derived:
  result_dtype: out_dtype or 'float32'
  width: table_width * block_size
inputs:
  q: [batch, next_n, num_heads, head_dim]
  k_cache: {shape: [pages, block_size, head_dim], idle_rows: idle_pages}
  k_scale: {shape: [pages, block_size], dtype: float32, idle_rows: idle_pages}
  weights: {shape: [batch, next_n, num_heads], dtype: float32}
outputs:
  out: {shape: [batch, next_n, width], axes: [sequence, token, key]}
flops: 2 * tokens * next_n * num_heads * head_dim
bytes: bytes_q + bytes_weights + tokens * (head_dim + 4 + bytes_out // (batch * width))
precisions: [half_scores, half_accumulate, fp8]
negation: {inputs: [q, k_cache, weights], signs: {out: -1}}
hunt:
  slim: {head_dim: 8}
  far: {max_model_len: start}
example: {batch: 3, next_n: 2, num_heads: 32, head_dim: 64, block_size: 64, context_len: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_mqa:paged_mqa_logits"}
  cpu, cuda: {triton: "backends.common.triton_launch:paged_mqa_logits"}
  cuda: {deep_gemm: "backends.cuda.deep_gemm_logits:paged_mqa_logits"}
  jax: {xla: "backends.jax.xla_dense:paged_mqa_logits"}
