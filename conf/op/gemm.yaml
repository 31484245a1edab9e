about: A dense matrix product.
module: runner.ops.matmul.gemm
fields:
  m: {hunt: extent}
  n: {hunt: extent}
  k: {hunt: extent}
  # Not `batch`, as case.batch= is given to whole suites.
  batch_count: {default: null, values: "[1, 2, 3, 8, 33] if batch_count else []"}
  transpose_b: {type: bool, default: null, convention: true}
  bias: {type: bool, default: null, values: [true]}
derived:
  b_rows: n if transpose_b else k
  b_columns: k if transpose_b else n
inputs:
  a: {shape: "[batch_count, m, k] if batch_count else [m, k]"}
  b: {shape: "[batch_count, b_rows, b_columns] if batch_count else [b_rows, b_columns]"}
  bias: {shape: [n], when: bias}
outputs:
  out:
    shape: "[batch_count, m, n] if batch_count else [m, n]"
    axes: "['matrix', 'row', 'column'] if batch_count else ['row', 'column']"
arguments: {batch_count: batch_count, transpose_b: transpose_b}
implicit: [batch_count, transpose_b]
flops: 2 * m * n * k * (batch_count or 1)
precisions: [half_accumulate, tf32, bf16_operands, fp8]
negation: {inputs: [b, bias], signs: {out: -1}}
half:
  - {when: m > 1 and not batch_count, set: {m: m // 2}, front: true}
  - {when: m > 1, set: {m: m // 2}}
  - {when: n > 1, set: {n: n // 2}}
hunt:
  together: [[m, n, k]]
  far: {m: end, n: end}
example: {dtype: bfloat16, m: 128, n: 192, k: 256}
kernels:
  cpu, cuda, ascend: {torch: "backends.common.torch_gemm:gemm"}
  cuda: {deep_gemm: "backends.cuda.deep_gemm_products:gemm"}
  jax: {xla: "backends.jax.xla_dense:gemm", pallas: "backends.jax.pallas_products:gemm"}
