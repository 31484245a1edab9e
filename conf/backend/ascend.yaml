_target_: backends.ascend.backend.AscendBackend
faults: backends.ascend.faults
visible_devices: ASCEND_RT_VISIBLE_DEVICES
# For each op, the first kernel is the default.
kernels:
  paged_decode:
    npu_fused_infer_attention_score: backends.ascend.npu_attention:fused_decode
    npu_incre_flash_attention: backends.ascend.npu_attention:incremental_decode
    _npu_paged_attention: backends.ascend.npu_attention:atb_decode
    torch: backends.common.torch_attention:paged_decode
    pa_highperf: backends.ascend.pa_highperf:paged_decode
  attention:
    npu_fused_infer_attention_score: backends.ascend.npu_attention:fused_prefill
    torch: backends.common.torch_attention:attention
    int8_qk: backends.common.int8_attention:attention
  gemm:
    torch: backends.common.torch_gemm:gemm
  grouped_gemm:
    npu_grouped_matmul: backends.ascend.npu_gemm:grouped_matmul
    torch: backends.common.torch_gemm:grouped_gemm
  paged_mqa_logits:
    torch: backends.common.torch_mqa:paged_mqa_logits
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
