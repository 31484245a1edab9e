# DeepGEMM's paged MQA logits. Its own tests scatter the lengths by 30% around those given here.

# The crash in production: 16 sequences of 6 tokens, flattened to 96 rows, in a warm-up with every length zero.
- &common
  name: crash_16x6_empty
  op: paged_mqa_logits
  batch: 16
  next_n: 6
  num_heads: 64
  head_dim: 128
  block_size: 64
  context_len: 0
# Its neighbours.
- {name: rows_16x6_len257, <<: *common, batch: 16, next_n: 6, context_len: 257}
- {name: rows_95_empty, <<: *common, batch: 95, next_n: 1, context_len: 0}
- {name: rows_95_len1, <<: *common, batch: 95, next_n: 1, context_len: 1}
- {name: rows_96_empty, <<: *common, batch: 96, next_n: 1, context_len: 0}
- {name: rows_96_len1, <<: *common, batch: 96, next_n: 1, context_len: 1}
- {name: rows_97_empty, <<: *common, batch: 97, next_n: 1, context_len: 0}
- {name: rows_97_len1, <<: *common, batch: 97, next_n: 1, context_len: 1}
- {name: ragged, <<: *common, batch: 8, next_n: 2, context_len: [300, 0, 1000, 256, 1, 257, 10650, 5734]}
# The tests of release 2.1.
- {name: b64_n1_s8192, <<: *common, batch: 64, next_n: 1, context_len: 8192}
- {name: b64_n2_s8192, <<: *common, batch: 64, next_n: 2, context_len: 8192}
- {name: b128_n1_s8192, <<: *common, batch: 128, next_n: 1, context_len: 8192}
- {name: b64_n1_s32768, <<: *common, batch: 64, next_n: 1, context_len: 32768}
- {name: b64_n2_s32768, <<: *common, batch: 64, next_n: 2, context_len: 32768}
- {name: b128_n1_s32768, <<: *common, batch: 128, next_n: 1, context_len: 32768}
# The tests of release 2.6: each of its sizes, and at the first of them each other setting.
- {name: b256_n1_s8192, <<: *common, batch: 256, next_n: 1, context_len: 8192}
- {name: b256_n2_s8192, <<: *common, batch: 256, next_n: 2, context_len: 8192}
- {name: b256_n1_s8192_h32, <<: *common, batch: 256, next_n: 1, context_len: 8192, num_heads: 32}
- {name: b256_n6_s8192_h16_d64_p32, <<: *common, batch: 256, next_n: 6, context_len: 8192, num_heads: 16, head_dim: 64, block_size: 32}
- {name: b256_n6_s8192_h8_d32, <<: *common, batch: 256, next_n: 6, context_len: 8192, num_heads: 8, head_dim: 32}
- {name: b256_n1_s65536, <<: *common, batch: 256, next_n: 1, context_len: 65536}
- {name: b4096_n1_s8192, <<: *common, batch: 4096, next_n: 1, context_len: 8192}
