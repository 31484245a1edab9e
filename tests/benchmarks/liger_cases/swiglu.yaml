reference: references.py:swiglu
dtype: float16
rows: 5
width: 300
inputs:
  gate: [rows, width]
  up: [rows, width]
