# A small example. q_len and context_len can each be a list, with one length for each sequence.
op: paged_mla
dtype: bfloat16
batch: 4
num_heads: 8
kv_lora_rank: 128
rope_dim: 32
block_size: 16
context_len: 100
