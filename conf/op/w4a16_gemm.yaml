about: Activations times 4-bit weights, which are integers packed as AWQ or GPTQ does, or FP4.
reference: runner.ops.quantised.w4a16_gemm:reference
fields:
  m: {hunt: extent}
  n: {hunt: extent, values: "8 * first(COUNTS, 20)"}
  k: {hunt: extent, values: "block * first(COUNTS, 14)"}
  group_size: {default: 128, values: [32, 64, 128]}
  packing: {type: [awq, columns, gptq, gptq_v1, mxfp4, nvfp4], default: awq, convention: [awq, columns, gptq, gptq_v1]}
derived:
  is_fp4: packing in ['mxfp4', 'nvfp4']
  block: 16 if packing == 'nvfp4' else 32 if packing == 'mxfp4' else group_size
  word_type: "'uint8' if is_fp4 else 'int32'"
  scale_type: "'float8_e4m3fn' if packing == 'nvfp4' else 'uint8' if is_fp4 else dtype"
requires: [k % block == 0, k % 8 == 0, is_fp4 or n % 8 == 0]
inputs:
  x: [m, k]
  qweight: &words
    shape: "[n, k // 2] if is_fp4 else [k, n // 8] if packing in ['awq', 'columns'] else [k // 8, n]"
    dtype: word_type
    low: 0 if is_fp4 else -2**31
    high: 256 if is_fp4 else 2**31
  scales:
    shape: "[n, k // block] if is_fp4 else [k // block, n]"
    dtype: scale_type
    low: 119 if packing == 'mxfp4' else 0.125 if is_fp4 else 0.002
    high: 124 if packing == 'mxfp4' else 2 if is_fp4 else 0.03
    grad: false
  qzeros: {<<: *words, shape: [k // block, n // 8], when: not is_fp4}
  alpha: {shape: [1], dtype: float32, low: 0.01, high: 0.09, when: packing == 'nvfp4', grad: false}
flops: 2 * m * n * k
hunt: {slim: {group_size: 16}}
example: {dtype: float16, m: 9, n: 64, k: 256}
kernels:
  cuda: {vllm: "backends.libraries.vllm:w4a16_gemm"}
