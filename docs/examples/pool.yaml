reference: my_cache.py:mean_pool
undefined: my_cache.py:padding
dtype: bfloat16
batch: 4
tokens: 20
width: 64
inputs:
  x: [batch, tokens, width]
  lengths: {shape: [batch], dtype: int64, low: 1, high: tokens + 1}
