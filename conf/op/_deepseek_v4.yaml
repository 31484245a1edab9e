# Shared by DeepSeek-V4's ops. One cached vector for each token is both key and value, for every head.
like: [_softmax, _ragged]
fixed_dtype: bfloat16
fields:
  head_dim: {default: 512, values: [128, 256, 384, 512], usual: [512]}
derived:
  key_dim: head_dim
requires:
  - {holds: head_dim % 128 == 0, message: "head_dim ({head_dim}) must be a multiple of 128, as the cache is packed"}
outputs:
  out: {shape: [queries, num_heads, head_dim], axes: [token, head, channel]}
flops: 4 * num_heads * head_dim * pairs
hunt:
  slim: {head_dim: 128}
