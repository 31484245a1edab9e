about: The k largest values of each row, and their indices.
reference: runner.ops.rowwise.top_k:reference
make: runner.ops.rowwise.top_k:make
like: [_rows]
fields:
  k: {hunt: breadth, values: [1, 2, 3, 7, 8, 31, 32, 33, 50, 64, 65, 128, 257, 1024, 2048]}
  sorted: {default: true, convention: true}
requires: [k <= width]
inputs:
  x: [rows, width]
outputs: [values, indices]
probes:
  ties: when many values are equal
  near: when all values have one exponent
example: {dtype: bfloat16, rows: 8, width: 300, k: 5}
kernels:
  cuda: {flashinfer: "backends.libraries.flash_infer:top_k"}
