reference: references.py:total_variation
dtype: bfloat16
rows: 5
vocab: 300
inputs:
  p: {shape: [rows, vocab], low: 0, high: 0.01}
  q: {shape: [rows, vocab], low: 0, high: 0.01}
