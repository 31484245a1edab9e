# A small example. Also takes causal, window, bias, return_lse, layout and scale.
op: attention
dtype: bfloat16
batch: 2
num_heads: 4
num_kv_heads: 2
head_dim: 64
q_len: 128
kv_len: 128
