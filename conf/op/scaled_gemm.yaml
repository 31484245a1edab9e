about: The product of two quantised matrices. b has a row for each column of the result.
reference: runner.ops.quantised.scaled_gemm:reference
like: [_quantised]
fields:
  m: {hunt: extent}
  n: {hunt: extent}
  k: {hunt: extent, values: "block * first(COUNTS, 14) if is_fp4 else LENGTHS"}
  bias: {default: false, values: [true]}
derived:
  b_block_rows: 1 if is_fp4 else block
  is_whole: not block and granularity == 'tensor'
  scale_type: "'float8_e4m3fn' if format == 'nvfp4' else 'uint8' if is_fp4 else 'float32'"
  least_scale: 123 if format == 'mxfp4' else 0.0005 if format == 'int8' else 0.125
  scale_limit: 129 if format == 'mxfp4' else 16 * least_scale
requires: [not is_fp4 or k % block == 0]
inputs:
  a: {shape: [m, k // 2 if is_fp4 else k], dtype: codes}
  b: {shape: [n, k // 2 if is_fp4 else k], dtype: codes}
  a_scale: &scale
    shape: ["1 if is_whole else m", "ceil_div(k, block or k)"]
    dtype: scale_type
    low: least_scale
    high: scale_limit
    grad: false
  b_scale: {<<: *scale, shape: ["1 if is_whole else ceil_div(n, b_block_rows or 1)", "ceil_div(k, block or k)"]}
  alpha: {shape: [1], dtype: float32, low: 0.1, high: 0.9, when: format == 'nvfp4', grad: false}
  bias: {shape: [n], when: bias, grad: false}
flops: 2 * m * n * k
hunt:
  together: [[m, n, k]]
example: {dtype: bfloat16, m: 24, n: 160, k: 256}
kernels:
  cpu, cuda: {torch: "backends.libraries.torch_fused:scaled_gemm"}
  cuda: {vllm: "backends.libraries.vllm:scaled_gemm"}
  ascend: {torch_npu: "backends.libraries.npu:scaled_gemm"}
