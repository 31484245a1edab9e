# Qwen3-32B
num_attention_heads: 64
num_key_value_heads: 8
head_dim: 128
hidden_size: 5120
intermediate_size: 25600
