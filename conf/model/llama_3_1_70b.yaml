# Llama-3.1-70B
num_attention_heads: 64
num_key_value_heads: 8
head_dim: 128
hidden_size: 8192
intermediate_size: 28672
