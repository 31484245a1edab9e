# The shapes of the test script of SageAttention's SM75 fork. Its cases of small, mixed and zero values and of
# output reuse are among the checks that every job gets.
- &common
  name: gqa_smoothed
  op: attention
  dtype: float16
  batch: 2
  num_heads: 8
  num_kv_heads: 2
  head_dim: 64
  q_len: 256
  kv_len: 256
- {name: gqa_unsmoothed, <<: *common, options: {smooth_k: false}}
- {name: causal, <<: *common, batch: 2, num_heads: 8, num_kv_heads: 8, q_len: 128, kv_len: 128, causal: true}
- {name: plain_hnd, <<: *common, batch: 1, num_heads: 4, num_kv_heads: 4, q_len: 128, kv_len: 128}
- {name: plain_nhd, <<: *common, batch: 1, num_heads: 4, num_kv_heads: 4, q_len: 128, kv_len: 128, layout: NHD}
- {name: with_lse, <<: *common, batch: 1, num_heads: 4, num_kv_heads: 4, q_len: 128, kv_len: 128, return_lse: true}
- {name: short, <<: *common, batch: 2, num_heads: 4, num_kv_heads: 4, q_len: 64, kv_len: 64}
- {name: tail_13, <<: *common, batch: 1, num_heads: 2, num_kv_heads: 2, q_len: 13, kv_len: 13}
- {name: tail_63, <<: *common, batch: 1, num_heads: 2, num_kv_heads: 2, q_len: 63, kv_len: 63}
- {name: tail_65, <<: *common, batch: 1, num_heads: 2, num_kv_heads: 2, q_len: 65, kv_len: 65}
