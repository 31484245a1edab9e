# The shapes of the high-performance paged-attention library in hw-native-sys/simpler, each once.
baseline: {ascend: npu_incre_flash_attention}
cases:
  # Its accuracy script.
  - &common
    name: b1_h32_kv8_s128_bs128
    op: paged_decode
    dtype: float16
    batch: 1
    num_heads: 32
    num_kv_heads: 8
    head_dim: 128
    block_size: 128
    context_len: 128
  - {name: b4_h32_kv8_s512_bs128, <<: *common, batch: 4, num_heads: 32, num_kv_heads: 8, context_len: 512}
  - {name: b2_h8_kv8_s256_bs128, <<: *common, batch: 2, num_heads: 8, num_kv_heads: 8, context_len: 256}
  - {name: b8_h32_kv8_s1024_bs128, <<: *common, batch: 8, num_heads: 32, num_kv_heads: 8, context_len: 1024}
  - {name: b1_h32_kv8_s2048_bs128, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  - {name: b4_h64_kv8_s1024_bs128, <<: *common, batch: 4, num_heads: 64, num_kv_heads: 8, context_len: 1024}
  # Its port to the runtime.
  - {name: b1_h32_kv8_s6144_bs128, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 8, context_len: 6144}
  - {name: b1_h32_kv8_s16384_bs128, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 8, context_len: 16384}
  - {name: b2_h32_kv8_s4096_bs128, <<: *common, batch: 2, num_heads: 32, num_kv_heads: 8, context_len: 4096}
  - {name: b2_h32_kv8_s8192_bs128, <<: *common, batch: 2, num_heads: 32, num_kv_heads: 8, context_len: 8192}
  # Its benchmark. Qwen3-4B's shape is b1_h32_kv8_s2048_bs128.
  - {name: qwen3_0.6b_b1_s2048, <<: *common, batch: 1, num_heads: 16, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_1.7b_b1_s4096, <<: *common, batch: 1, num_heads: 16, num_kv_heads: 8, context_len: 4096}
  - {name: qwen3_8b_b1_s4096, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 8, context_len: 4096}
  - {name: qwen3_8b_b1_s8192, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 8, context_len: 8192}
  - {name: qwen3_14b_b1_s2048, <<: *common, batch: 1, num_heads: 40, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_32b_b1_s2048, <<: *common, batch: 1, num_heads: 64, num_kv_heads: 8, context_len: 2048}
  - {name: mha_b1_s2048, <<: *common, batch: 1, num_heads: 32, num_kv_heads: 32, context_len: 2048}
  - {name: qwen3_8b_b4_s2048, <<: *common, batch: 4, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_8b_b8_s2048, <<: *common, batch: 8, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_8b_b16_s2048, <<: *common, batch: 16, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_8b_b32_s2048, <<: *common, batch: 32, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  - {name: qwen3_8b_b64_s2048, <<: *common, batch: 64, num_heads: 32, num_kv_heads: 8, context_len: 2048}
  # Case1, at which it crashed.
  - qwen3_b256
