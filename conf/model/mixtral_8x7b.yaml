# Mixtral-8x7B
num_attention_heads: 32
num_key_value_heads: 8
head_dim: 128
hidden_size: 4096
num_experts: 8
num_experts_per_tok: 2
moe_intermediate_size: 14336
