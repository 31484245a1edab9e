reference: references.py:rope
dtype: bfloat16
make: references.py:angles
length: 5
head_dim: 48
inputs:
  q: [2, 3, length, head_dim]
  k: [2, 1, length, head_dim]
  cos: {shape: [1, length, head_dim], grad: false}
  sin: {shape: [1, length, head_dim], grad: false}
