about: SiLU of the first half of each row, times the second half.
reference: swiglu.py:swiglu
fields:
  rows: {hunt: count}
  width: {hunt: extent}
inputs:
  x: [rows, 2 * width]
example: {dtype: bfloat16, rows: 8, width: 100}
