# A small example. A list, such as group_sizes: [100, 0, 27, 1], fixes the groups.
op: grouped_gemm
dtype: bfloat16
m: 128
n: 96
k: 256
num_groups: 4
