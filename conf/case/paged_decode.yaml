# A small example. The length ends inside a page; a list, such as [300, 0, 17, 128], gives each sequence its own.
op: paged_decode
dtype: bfloat16
batch: 4
num_heads: 8
num_kv_heads: 2
head_dim: 64
block_size: 16
context_len: 300
