# The jaxbench suite scaled down. The DeepSeek-V4 cases have a 32nd of the lengths, pages, windows and top-k, and
# a 64th of the decode batches, so page boundaries and top-k padding fall as they do at full size.
- name: 1p_Flash_Attention
  op: attention
  dtype: bfloat16
  batch: 1
  num_heads: 2
  num_kv_heads: 2
  head_dim: 128
  q_len: 256
  kv_len: 256
  causal: true
- name: 2p_GQA_Attention
  op: attention
  dtype: bfloat16
  batch: 1
  num_heads: 16
  num_kv_heads: 1
  head_dim: 128
  q_len: 256
  kv_len: 256
  causal: true
  layout: NHD
- name: 3p_MLA_Attention
  op: paged_mla
  dtype: bfloat16
  batch: 4
  num_heads: 16
  kv_lora_rank: 512
  rope_dim: 64
  block_size: 8
  context_len: 288
  scale: 1.0
- name: 4p_Sparse_Attention
  op: attention
  dtype: bfloat16
  batch: 1
  num_heads: 8
  num_kv_heads: 1
  head_dim: 128
  q_len: 256
  kv_len: 256
  causal: true
- name: 6p_Paged_Attention
  op: paged_decode
  dtype: bfloat16
  batch: 2
  num_heads: 16
  num_kv_heads: 2
  head_dim: 128
  block_size: 16
  context_len: 256
  scale: 1.0
- name: 7p_Ragged_Paged_Attention
  op: ragged_paged_attention
  dtype: bfloat16
  batch: 12
  num_heads: 16
  num_kv_heads: 2
  head_dim: 128
  block_size: 16
  max_model_len: 256
  num_blocks: 192
  q_len: [1, 1, 1, 1, 1, 1, 32, 32, 32, 26, 0, 0]
  context_len: [17, 225, 193, 161, 129, 97, 63, 159, 255, 255, 0, 0]
- name: 8p_GEMM
  op: gemm
  dtype: bfloat16
  m: 256
  k: 256
  n: 896
- name: 11p_Megablox_GMM
  op: grouped_gemm
  dtype: bfloat16
  out_dtype: float32
  m: 512
  k: 256
  n: 128
  num_groups: 8

- {name: 51p_CSA_decode_large_batch, op: dsv4_csa, num_heads: 8,
   batch: 4, q_len: 1, context_len: 288, block_size: 32, top_k: 32}
- {name: 51p_CSA_decode_medium_batch, op: dsv4_csa, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 32, top_k: 32}
- {name: 51p_CSA_decode_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 8, top_k: 32}
- {name: 51p_CSA_decode_random_access, op: dsv4_csa, num_heads: 8,
   batch: 4, q_len: 1, context_len: 288, block_size: 2, top_k: 16}
- {name: 51p_CSA_prefill_full, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 32, context_len: 32, block_size: 32, top_k: 32}
- {name: 51p_CSA_prefill_short, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 32, top_k: 32}
- {name: 51p_CSA_prefill_short_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 8, top_k: 32}
- {name: 51p_CSA_prefill_mid_chunk_512, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 16, context_len: 128, block_size: 32, top_k: 32}
- {name: 51p_CSA_prefill_mid_chunk_1024, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 32, context_len: 256, block_size: 32, top_k: 32}
- {name: 51p_CSA_prefill_mid_chunk_small_pages, op: dsv4_csa, num_heads: 8,
   batch: 1, q_len: 32, context_len: 256, block_size: 2, top_k: 16}

- {name: 52p_HCA_decode_large_batch, op: dsv4_hca, num_heads: 8,
   batch: 4, q_len: 1, context_len: 288, block_size: 32}
- {name: 52p_HCA_prefill_full, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 32, context_len: 32, block_size: 32}
- {name: 52p_HCA_prefill_full_8x, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 32, context_len: 256, block_size: 32}
- {name: 52p_HCA_decode_medium_batch, op: dsv4_hca, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 32}
- {name: 52p_HCA_prefill_short, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 32}
- {name: 52p_HCA_prefill_mid_chunk_512, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 16, context_len: 128, block_size: 32}
- {name: 52p_HCA_decode_small_pages, op: dsv4_hca, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 8}
- {name: 52p_HCA_prefill_short_small_pages, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 8}
- {name: 52p_HCA_decode_large_pages, op: dsv4_hca, num_heads: 8,
   batch: 4, q_len: 1, context_len: 288, block_size: 64}
- {name: 52p_HCA_prefill_large_pages, op: dsv4_hca, num_heads: 8,
   batch: 1, q_len: 32, context_len: 256, block_size: 64}

- {name: 53p_SWA_decode_8k_1k, op: dsv4_swa, num_heads: 8,
   batch: 4, q_len: 1, context_len: 288, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_prefill_first_chunk, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 32, context_len: 32, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_prefill_last_chunk, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 32, context_len: 256, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_medium_batch_decode, op: dsv4_swa, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_prefill_256, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_prefill_512, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 16, context_len: 128, block_size: 32, window: 4, scale: 1.0}
- {name: 53p_SWA_alt_page_decode, op: dsv4_swa, num_heads: 8,
   batch: 2, q_len: 1, context_len: 288, block_size: 8, window: 4, scale: 1.0}
- {name: 53p_SWA_alt_page_prefill, op: dsv4_swa, num_heads: 8,
   batch: 1, q_len: 8, context_len: 32, block_size: 8, window: 4, scale: 1.0}
