reference: my_layers.py:GatedNorm
dtype: bfloat16
rows: 8
width: 200
inputs:
  x: [rows, width]
  gate: [rows, width]
