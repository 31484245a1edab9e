_target_: backends.cuda.backend.CudaBackend
faults: backends.cuda.faults
visible_devices: CUDA_VISIBLE_DEVICES
# For each op, the first kernel is the default.
kernels:
  paged_decode:
    torch: backends.common.torch_attention:paged_decode
    triton: backends.common.triton_launch:paged_decode
    flash_attn: backends.cuda.flash_attention:paged_decode
    flashinfer: backends.cuda.flash_infer:paged_decode
  attention:
    torch: backends.common.torch_attention:attention
    int8_qk: backends.common.int8_attention:attention
    sdpa: backends.common.sdpa:attention
    sage: backends.cuda.sage:attention
    flash_attn: backends.cuda.flash_attention:attention
  gemm:
    torch: backends.common.torch_gemm:gemm
    deep_gemm: backends.cuda.deep_gemm_products:gemm
  grouped_gemm:
    torch: backends.common.torch_gemm:grouped_gemm
    deep_gemm: backends.cuda.deep_gemm_products:grouped_gemm
  paged_mqa_logits:
    torch: backends.common.torch_mqa:paged_mqa_logits
    triton: backends.common.triton_launch:paged_mqa_logits
    deep_gemm: backends.cuda.deep_gemm_logits:paged_mqa_logits
  ragged_paged_attention:
    torch: backends.common.torch_ragged:ragged_paged_attention
  paged_mla:
    torch: backends.common.torch_ragged:paged_mla
  dsv4_csa:
    torch: backends.common.torch_ragged:dsv4_csa
  dsv4_hca:
    torch: backends.common.torch_ragged:dsv4_hca
  dsv4_swa:
    torch: backends.common.torch_ragged:dsv4_swa
