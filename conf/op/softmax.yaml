about: The softmax of each row.
reference: runner.ops.rowwise.softmax:reference
like: [_rows]
inputs:
  x: [rows, width]
example: {dtype: bfloat16, rows: 8, width: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:softmax"}
  cpu, cuda: {liger: "backends.libraries.liger:softmax"}
  cuda: {flashinfer: "backends.libraries.flash_infer:softmax"}
