# Llama-3.1-405B
num_attention_heads: 128
num_key_value_heads: 8
head_dim: 128
hidden_size: 16384
intermediate_size: 53248
