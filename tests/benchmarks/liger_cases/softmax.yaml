reference: references.py:softmax
dtype: float16
rows: 5
width: 300
inputs:
  x: [rows, width]
