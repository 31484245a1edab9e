about: Consecutive groups of rows, each multiplied by its own matrix.
module: runner.ops.matmul.grouped_gemm
fields:
  m: {type: count, hunt: extent}
  n: {hunt: extent}
  k: {hunt: extent}
  num_groups: {hunt: count}
  group_sizes: {type: counts, default: null, one_for_each: num_groups}
derived:
  listed_rows: total(group_sizes, 1) if group_sizes else m
  live_groups: total(min(group_sizes, 1), 1) if group_sizes else min(m, num_groups)
requires:
  - {holds: listed_rows == m, message: "group_sizes sum to {listed_rows}, but m is {m}"}
inputs:
  a: [m, k]
  b: {shape: [num_groups, k, n], axes: [group, row, column]}
  group_sizes: {shape: [num_groups], dtype: int32}
outputs:
  out: {shape: [m, n], axes: [row, column]}
flops: 2 * m * n * k
bytes: bytes_a + bytes_b // num_groups * live_groups + bytes_out
precisions: [half_accumulate, tf32, bf16_operands, fp8]
negation: {inputs: [b], signs: {out: -1}}
half:
  - {when: m > 1 and not group_sizes, set: {m: m // 2}}
  - {when: m > 1, set: {m: "total((group_sizes + 1) // 2, 1)", group_sizes: (group_sizes + 1) // 2}}
hunt:
  empty: {m: 0}
  far: {n: end}
  search: runner.ops.matmul.search.GroupSearch
example: {dtype: bfloat16, m: 128, n: 96, k: 256, num_groups: 4}
kernels:
  ascend: {npu_grouped_matmul: "backends.ascend.npu_gemm:grouped_matmul"}
  cpu, cuda, ascend: {torch: "backends.common.torch_gemm:grouped_gemm"}
  cuda: {deep_gemm: "backends.cuda.deep_gemm_products:grouped_gemm"}
  jax: {xla: "backends.jax.xla_dense:grouped_gemm", pallas: "backends.jax.pallas_products:grouped_gemm"}
