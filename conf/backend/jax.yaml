_target_: backends.jax.backend.JaxBackend
faults: backends.jax.faults
workloads: backends.jax.workloads
# For each op, the first kernel is the default.
kernels:
  paged_decode:
    xla: backends.jax.xla_ragged:paged_decode
    pallas: backends.jax.pallas_paged:paged_decode
  attention:
    xla: backends.jax.xla_dense:attention
    pallas: backends.jax.pallas_attention:attention
  gemm:
    xla: backends.jax.xla_dense:gemm
    pallas: backends.jax.pallas_products:gemm
  grouped_gemm:
    xla: backends.jax.xla_dense:grouped_gemm
    pallas: backends.jax.pallas_products:grouped_gemm
  paged_mqa_logits:
    xla: backends.jax.xla_dense:paged_mqa_logits
  ragged_paged_attention:
    xla: backends.jax.xla_ragged:ragged_paged_attention
    pallas: backends.jax.pallas_paged:ragged_paged_attention
  paged_mla:
    xla: backends.jax.xla_ragged:paged_mla
  dsv4_csa:
    xla: backends.jax.xla_ragged:dsv4_csa
  dsv4_hca:
    xla: backends.jax.xla_ragged:dsv4_hca
  dsv4_swa:
    xla: backends.jax.xla_ragged:dsv4_swa
