# A small example. q_len and context_len can each be a list, with one length for each sequence.
op: dsv4_csa
batch: 2
num_heads: 8
head_dim: 128
block_size: 16
q_len: 8
context_len: 36
top_k: 32
