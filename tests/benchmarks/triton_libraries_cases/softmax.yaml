reference: references.py:softmax
dtype: bfloat16
rows: 5
width: 300
inputs:
  x: [rows, width]
