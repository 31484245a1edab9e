_target_: backends.ascend.backend.AscendBackend
faults: backends.ascend.faults
# For each op, the first kernel is the default.
kernels:
  paged_decode:
    npu_fused_infer_attention_score: backends.ascend.npu_attention:fused_decode
    npu_incre_flash_attention: backends.ascend.npu_attention:incremental_decode
    _npu_paged_attention: backends.ascend.npu_attention:atb_decode
    torch: backends.common.torch_attention:paged_decode
  attention:
    npu_fused_infer_attention_score: backends.ascend.npu_attention:fused_prefill
    torch: backends.common.torch_attention:attention
  gemm:
    torch: backends.common.torch_gemm:gemm
  grouped_gemm:
    npu_grouped_matmul: backends.ascend.npu_gemm:grouped_matmul
    torch: backends.common.torch_gemm:grouped_gemm
