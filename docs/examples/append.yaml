reference: my_cache.py:append
make: my_cache.py:distinct_slots
updates: [cache]
requires: tokens <= capacity
dtype: bfloat16
tokens: 6
capacity: 32
width: 64
inputs:
  new: [tokens, width]
  cache: [capacity, width]
  slots: {shape: [tokens], dtype: int64}
