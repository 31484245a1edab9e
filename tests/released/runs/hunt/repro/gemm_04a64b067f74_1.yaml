# my_gemms.py:whole_tiles fails from m 65; m 64 passes; the other fields do not matter.
op: gemm
dtype: bfloat16
m: 65
n: 1
k: 1
strided: false
