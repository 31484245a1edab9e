dtypes: [bfloat16]
cases:
  - name: merge_attention
    reference: references.py:merge_attention
    inputs:
      first: [3, 2, 48]
      first_lse: {shape: [2, 3], dtype: float32}
      second: [3, 2, 48]
      second_lse: {shape: [2, 3], dtype: float32}
    kernels: ["from_vllm.py:merge_attention"]
  - name: gated_rms_norm
    reference: references.py:gated_rms_norm
    inputs: {x: [5, 300], gate: [5, 300], weight: [300]}
    eps: 1.0e-6
    kernels: ["from_vllm.py:gated_rms_norm"]
  - name: int8_rows
    reference: references.py:int8_rows
    inputs: {x: [5, 300]}
    kernels: ["from_vllm.py:int8_rows"]
  - name: fp8_matmul
    reference: references.py:scaled_matmul
    inputs:
      a: {shape: [20, 300], dtype: float8_e4m3fn}
      b: {shape: [300, 70], dtype: float8_e4m3fn}
      a_scale: {shape: [20, 1], dtype: float32, low: 0.5, high: 2}
      b_scale: {shape: [70, 1], dtype: float32, low: 0.5, high: 2}
    kernels: ["from_vllm.py:scaled_matmul"]
  - name: causal_attention
    reference: references.py:causal_attention
    inputs: {q: [70, 2, 48], k: [70, 2, 48], v: [70, 2, 48]}
    kernels: ["from_vllm.py:causal_attention"]
  - name: mamba2
    reference: references.py:mamba2
    inputs:
      x: [40, 2, 16]
      dt: {shape: [40, 2], dtype: float32, low: 0.001, high: 0.5}
      a: {shape: [2], dtype: float32, low: -3, high: -0.1}
      b: [40, 1, 16]
      c: [40, 1, 16]
    kernels: ["from_vllm.py:mamba2"]
