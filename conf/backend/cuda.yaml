_target_: backends.cuda.backend.CudaBackend
faults: backends.cuda.faults
# For each op, the first kernel is the default.
kernels:
  paged_decode:
    torch: backends.common.torch_attention:paged_decode
  attention:
    torch: backends.common.torch_attention:attention
  gemm:
    torch: backends.common.torch_gemm:gemm
  grouped_gemm:
    torch: backends.common.torch_gemm:grouped_gemm
