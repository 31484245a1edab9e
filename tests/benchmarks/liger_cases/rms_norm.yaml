reference: references.py:rms_norm
dtype: float16
rows: 5
width: 300
eps: 1.0e-6
inputs:
  x: [rows, width]
  weight: [width]
