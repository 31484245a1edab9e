# Case2 of the Ascend paged-attention tests in hw-native-sys/simpler.
op: paged_decode
dtype: bfloat16
batch: 64
num_heads: 64
num_kv_heads: 1
head_dim: 128
block_size: 64
context_len: 8192
max_model_len: 32768
