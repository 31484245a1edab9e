# Qwen3-0.6B
num_attention_heads: 16
num_key_value_heads: 8
head_dim: 128
hidden_size: 1024
intermediate_size: 3072
