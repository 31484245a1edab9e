# Qwen3-8B
num_attention_heads: 32
num_key_value_heads: 8
head_dim: 128
hidden_size: 4096
intermediate_size: 12288
