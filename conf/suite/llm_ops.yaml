# Each op of a layer, for a step of 32 tokens. The sizes are Qwen3-8B's, unless a name gives another model.
- {name: rms_norm, case: rms_norm, rows: 32, width: 4096}
- {name: add_rms_norm, case: add_rms_norm, rows: 32, width: 4096}
- {name: layer_norm_gpt2, case: layer_norm, rows: 32, width: 768}
- {name: gated_activation, case: gated_activation, rows: 32, width: 12288}
- {name: softmax, case: softmax, rows: 32, width: 151936}
- {name: cross_entropy, case: cross_entropy, rows: 32, vocab: 151936}
- {name: top_k, case: top_k, rows: 32, width: 151936, k: 20}
- {name: rope, case: rope, tokens: 32, num_heads: 32, num_kv_heads: 8, head_dim: 128, theta: 1.0e+6}
- {name: kv_cache_write, case: kv_cache_write, tokens: 32, num_kv_heads: 8, head_dim: 128, num_blocks: 64}
- {name: varlen_attention, case: varlen_attention, batch: 4, tokens: 32, past_tokens: 480, num_heads: 32, num_kv_heads: 8,
   head_dim: 128, causal: true}
- {name: merge_attention, case: merge_attention, tokens: 32, num_heads: 32, head_dim: 128}
- {name: quantize_fp8, case: quantize, rows: 32, width: 4096, granularity: block}
- {name: quantize_nvfp4, case: quantize, rows: 32, width: 4096, format: nvfp4}
- {name: scaled_gemm_fp8, case: scaled_gemm, m: 32, n: 4096, k: 4096, granularity: block}
- {name: w4a16_gemm, case: w4a16_gemm, m: 32, n: 4096, k: 4096}
- {name: moe_routing_deepseek_v3, case: moe_routing, tokens: 32, num_experts: 256, top_k: 8, scoring: sigmoid, bias: true,
   expert_groups: 8, top_groups: 4, routed_scale: 2.5}
# The four experts that one of 32 devices holds.
- {name: fused_moe_qwen3_30b, case: fused_moe, tokens: 32, hidden: 2048, intermediate: 768, num_experts: 4, top_k: 2}
- {name: causal_conv1d_qwen3_next, case: causal_conv1d, batch: 1, channels: 8192, seq_len: 32}
- {name: gated_delta_rule_qwen3_next, case: gated_delta_rule, batch: 4, seq_len: 8, num_heads: 32, head_dim: 128}
- {name: selective_scan_mamba_130m, case: selective_scan, batch: 1, channels: 1536, seq_len: 32}
- {name: decode_gpt_oss, case: paged_decode, batch: 32, num_heads: 64, num_kv_heads: 8, head_dim: 64, context_len: 1024,
   window: 128, sinks: true}
- {name: decode_fp8, case: paged_decode, batch: 32, num_heads: 32, num_kv_heads: 8, head_dim: 128, context_len: 1024,
   kv_dtype: fp8}
