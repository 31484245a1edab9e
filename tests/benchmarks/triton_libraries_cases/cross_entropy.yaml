reference: references.py:cross_entropy
dtype: bfloat16
rows: 5
vocab: 300
inputs:
  logits: [rows, vocab]
  target: {shape: [rows], dtype: int64, low: 0, high: vocab}
