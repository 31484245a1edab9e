# A small example. The op fixes its own formats, so there is no dtype.
op: paged_mqa_logits
batch: 3
next_n: 2
num_heads: 32
head_dim: 64
block_size: 64
context_len: 300
