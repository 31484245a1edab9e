# gpt-oss-120b
num_attention_heads: 64
num_key_value_heads: 8
head_dim: 64
hidden_size: 2880
num_experts: 128
num_experts_per_tok: 4
moe_intermediate_size: 2880
sliding_window: 128
layer_types: [sliding_attention, full_attention]
