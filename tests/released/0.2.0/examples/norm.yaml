reference: my_norm.py:rms_norm
dtype: bfloat16
rows: 16
width: 1000
eps: 1.0e-6
inputs:
  x: [rows, width]
  weight: [width]
