# A small example.
op: gemm
dtype: bfloat16
m: 128
n: 192
k: 256
