reference: references.py:layer_norm
dtype: float16
rows: 5
width: 300
eps: 1.0e-5
inputs:
  x: [rows, width]
  weight: [width]
  bias: [width]
