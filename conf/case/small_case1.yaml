# SmallCase1 of the Ascend paged-attention tests in hw-native-sys/simpler.
op: paged_decode
dtype: bfloat16
batch: 24
num_heads: 16
num_kv_heads: 1
head_dim: 128
block_size: 128
context_len: 8192
max_model_len: 32768
