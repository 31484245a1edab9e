# A small example. q_len and context_len can each be a list, with one length for each sequence.
op: ragged_paged_attention
dtype: bfloat16
batch: 4
num_heads: 8
num_kv_heads: 2
head_dim: 128
block_size: 16
q_len: 3
context_len: 100
