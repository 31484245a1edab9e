about: Activations times 4-bit weights, packed as AWQ or GPTQ does.
reference: runner.ops.quantised.w4a16_gemm:reference
fields:
  m: {hunt: extent}
  n: {hunt: extent, values: "8 * first(COUNTS, 20)"}
  k: {hunt: extent, values: "group_size * first(COUNTS, 14)"}
  group_size: {default: 128, values: [32, 64, 128]}
  packing: {type: [awq, columns, gptq, gptq_v1], default: awq, convention: true}
requires: [k % group_size == 0, k % 8 == 0, n % 8 == 0]
inputs:
  x: [m, k]
  qweight: &words
    shape: "[k, n // 8] if packing in ['awq', 'columns'] else [k // 8, n]"
    dtype: int32
    low: -2**31
    high: 2**31
  scales: {shape: [k // group_size, n], low: 0.002, high: 0.03, grad: false}
  qzeros: {<<: *words, shape: [k // group_size, n // 8]}
flops: 2 * m * n * k
hunt: {slim: {group_size: 16}}
example: {dtype: float16, m: 9, n: 64, k: 256}
kernels:
  cuda: {vllm: "backends.libraries.vllm:w4a16_gemm"}
