cases:
  - gemm                                    # a name, or the path of a case file
  - shapes.csv                              # every row of a sheet
  - {name: tall, case: gemm, m: 1k}         # another case, with changes
  - {name: deep, op: gemm, m: 1, n: 8, matrix: {k: [1k, 8k]}}
matrix:
  options.tile: [64, 256]
dtypes: [bf16, fp32]
backends: [cpu]
kernels: [my_gemms.py:split_k]
baseline: default
exclude:
  - {case: tall, dtype: fp32}
