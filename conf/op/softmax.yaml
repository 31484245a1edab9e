about: The softmax of each row.
reference: runner.ops.rowwise.softmax:reference
fields:
  rows: {hunt: count}
  width: {hunt: extent}
inputs:
  x: [rows, width]
example: {dtype: bfloat16, rows: 8, width: 300}
kernels:
  cpu, cuda, ascend: {torch: "runner.ops.rowwise.softmax:fused"}
