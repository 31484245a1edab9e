about: A dense matrix product.
module: runner.ops.products.gemm
fields:
  m: {hunt: extent}
  n: {hunt: extent}
  k: {hunt: extent}
inputs:
  a: [m, k]
  b: [k, n]
outputs:
  out: {shape: [m, n], axes: [row, column]}
flops: 2 * m * n * k
precisions: [half_accumulate, tf32, bf16_operands, fp8]
negation: {inputs: [b], signs: {out: -1}}
half:
  - {when: m > 1, set: {m: m // 2}, front: true}
  - {when: n > 1, set: {n: n // 2}}
hunt:
  together: [[m, n, k]]
  far: {m: end, n: end}
example: {dtype: bfloat16, m: 128, n: 192, k: 256}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_gemm:gemm"}
  cuda: {deep_gemm: "backends.cuda.deep_gemm_products:gemm"}
  jax: {xla: "backends.jax.xla_dense:gemm", pallas: "backends.jax.pallas_products:gemm"}
