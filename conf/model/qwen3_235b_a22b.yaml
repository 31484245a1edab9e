# Qwen3-235B-A22B
num_attention_heads: 64
num_key_value_heads: 4
head_dim: 128
hidden_size: 4096
num_experts: 128
num_experts_per_tok: 8
moe_intermediate_size: 1536
