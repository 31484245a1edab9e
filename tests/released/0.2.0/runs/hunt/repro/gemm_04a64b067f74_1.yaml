# my_gemms.py:whole_tiles fails from m 65; m 64 passes; it also does so at m 513, or n 513, or k 513.
op: gemm
dtype: bfloat16
m: 65
n: 1
k: 1
strided: false
