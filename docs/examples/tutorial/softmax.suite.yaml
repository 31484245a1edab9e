cases:
  - {case: softmax.yaml, name: tail, width: 100}
  - {case: softmax.yaml, name: logits, rows: 131072, width: 32000, matrix: {task: [plan]}}
kernels: [softmax.py:softmax]
matrix:
  chip: [h100, mi300x]
