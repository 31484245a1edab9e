# Case1 of the Ascend paged-attention tests in hw-native-sys/simpler. The name is the upstream label:
# Qwen3-8B itself has 32 query heads and 8 KV heads. 16 and 1 fit Qwen3-235B-A22B split over four devices.
op: paged_decode
dtype: bfloat16
batch: 256
num_heads: 16
num_kv_heads: 1
head_dim: 128
block_size: 128
context_len: 8192
max_model_len: 32768
