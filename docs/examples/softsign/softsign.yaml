reference: kernel.py:reference
dtype: float32
rows: 64
width: 1024
inputs:
  x: [rows, width]
