op: softmax
reference: softmax.py:reference
dtype: bfloat16
rows: 4
width: 128
inputs:
  x: [rows, width]
