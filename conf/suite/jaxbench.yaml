# JAXBench's eleven level 2 workloads at their true sizes. Where our ops differ from its modules:
#   all       Page tables are shuffled and two-dimensional, and there is no `distribution`.
#   3p        The cache is [N,P,576], without the padding to 640.
#   4p        The scale is applied by the kernel, not folded into q.
#   7p        K and V have a cache each. The eight unused slots are empty sequences.
#   51p       Padding indices are left out, as in tpu-inference; JAXBench's kernel counts them with a score of 0.
#   51p, 52p  Sinks and the window's partial results get about as much weight as the keys, so that dropping one fails.
#   53p       The history is random rather than zero, the pages are of the listed size, and m is not padded.
- name: 1p_Flash_Attention
  op: attention
  dtype: bfloat16
  batch: 4
  num_heads: 64
  num_kv_heads: 64
  head_dim: 128
  q_len: 4096
  kv_len: 4096
  causal: true
- name: 2p_GQA_Attention
  op: attention
  dtype: bfloat16
  batch: 4
  num_heads: 128
  num_kv_heads: 8
  head_dim: 128
  q_len: 4096
  kv_len: 4096
  causal: true
  layout: NHD
- name: 3p_MLA_Attention
  op: paged_mla
  dtype: bfloat16
  batch: 128
  num_heads: 128
  kv_lora_rank: 512
  rope_dim: 64
  block_size: 256
  context_len: 9216
  scale: 1.0
- name: 4p_Sparse_Attention
  op: attention
  dtype: bfloat16
  batch: 4
  num_heads: 64
  num_kv_heads: 8
  head_dim: 128
  q_len: 4096
  kv_len: 4096
  causal: true
- name: 6p_Paged_Attention
  op: paged_decode
  dtype: bfloat16
  batch: 64
  num_heads: 64
  num_kv_heads: 8
  head_dim: 128
  block_size: 16
  context_len: 4096
  scale: 1.0
- name: 7p_Ragged_Paged_Attention
  op: ragged_paged_attention
  dtype: bfloat16
  batch: 64
  num_heads: 64
  num_kv_heads: 8
  head_dim: 128
  block_size: 16
  max_model_len: 4096
  num_blocks: 16384
  q_len: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 512, 512, 512, 512, 512, 512, 512, 464, 0, 0, 0, 0, 0, 0, 0, 0]
  context_len: [257, 1425, 2593, 3761, 1089, 2257, 3425, 753, 1921, 3089, 417, 1585, 2753, 3921, 1249, 2417, 3585,
    913, 2081, 3249, 577, 1745, 2913, 4081, 1409, 2577, 3745, 1073, 2241, 3409, 737, 1905, 3073, 401, 1569, 2737,
    3905, 1233, 2401, 3569, 897, 2065, 3233, 561, 1729, 2897, 4065, 1393, 1023, 1535, 2047, 2559, 3071, 3583, 4095,
    4095, 0, 0, 0, 0, 0, 0, 0, 0]
- name: 8p_GEMM
  op: gemm
  dtype: bfloat16
  m: 8192
  k: 8192
  n: 28672
- name: 11p_Megablox_GMM
  op: grouped_gemm
  dtype: bfloat16
  out_dtype: float32
  m: 32768
  k: 4096
  n: 1536
  num_groups: 128

- {name: 51p_CSA_decode_large_batch, op: dsv4_csa, num_heads: 8,
   batch: 256, q_len: 1, context_len: 9216, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_decode_medium_batch, op: dsv4_csa, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_decode_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 256, top_k: 1024}
- {name: 51p_CSA_decode_random_access, op: dsv4_csa, num_heads: 8,
   batch: 256, q_len: 1, context_len: 9216, block_size: 64, top_k: 512}
- {name: 51p_CSA_prefill_full, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 1024, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_prefill_short, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_prefill_short_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 256, top_k: 1024}
- {name: 51p_CSA_prefill_mid_chunk_512, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 512, context_len: 4096, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_prefill_mid_chunk_1024, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 8192, block_size: 1024, top_k: 1024}
- {name: 51p_CSA_prefill_mid_chunk_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 8192, block_size: 64, top_k: 512}

- {name: 52p_HCA_decode_large_batch, op: dsv4_hca, num_heads: 8,
   batch: 256, q_len: 1, context_len: 9216, block_size: 1024}
- {name: 52p_HCA_prefill_full, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 1024, block_size: 1024}
- {name: 52p_HCA_prefill_full_8x, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 8192, block_size: 1024}
- {name: 52p_HCA_decode_medium_batch, op: dsv4_hca, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 1024}
- {name: 52p_HCA_prefill_short, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 1024}
- {name: 52p_HCA_prefill_mid_chunk_512, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 512, context_len: 4096, block_size: 1024}
- {name: 52p_HCA_decode_small_pages, op: dsv4_hca, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 256}
- {name: 52p_HCA_prefill_short_small_pages, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 256}
- {name: 52p_HCA_decode_large_pages, op: dsv4_hca, num_heads: 8,
   batch: 256, q_len: 1, context_len: 9216, block_size: 2048}
- {name: 52p_HCA_prefill_large_pages, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 8192, block_size: 2048}

- {name: 53p_SWA_decode_8k_1k, op: dsv4_swa, num_heads: 8,
   batch: 256, q_len: 1, context_len: 9216, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_prefill_first_chunk, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 1024, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_prefill_last_chunk, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 1024, context_len: 8192, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_medium_batch_decode, op: dsv4_swa, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_prefill_256, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_prefill_512, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 512, context_len: 4096, block_size: 1024, window: 128, scale: 1.0}
- {name: 53p_SWA_alt_page_decode, op: dsv4_swa, num_heads: 8,
   batch: 128, q_len: 1, context_len: 9216, block_size: 256, window: 128, scale: 1.0}
- {name: 53p_SWA_alt_page_prefill, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 256, context_len: 1024, block_size: 256, window: 128, scale: 1.0}
