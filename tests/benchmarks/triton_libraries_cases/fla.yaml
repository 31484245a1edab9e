dtypes: [bfloat16]
cases:
  - name: l2_norm
    reference: references.py:l2_norm
    inputs: {x: [21, 100]}
    eps: 1.0e-6
    kernels: ["fla.modules.norm.l2norm:l2norm"]
  - name: logsumexp
    reference: references.py:logsumexp
    inputs: {x: [5, 300]}
    kernels: ["fla.ops.utils:logsumexp_fwd"]
  - name: chunk_cumsum
    reference: references.py:chunk_cumsum
    inputs: {g: [1, 40, 2, 24]}
    chunk_size: 16
    kernels: ["fla.ops.utils:chunk_local_cumsum"]
  - name: matmul
    reference: references.py:matmul
    inputs: {a: [70, 100], b: [100, 40]}
    kernels: ["fla.ops.utils:matmul"]
  - name: hgrn
    reference: references.py:hgrn
    inputs: {x: [1, 9, 40], g: {shape: [1, 9, 40], low: -1, high: 0}}
    kernels: ["from_fla.py:hgrn"]
  - name: decayed_linear_attention
    reference: references.py:decayed_linear_attention
    inputs: {q: [1, 70, 1, 32], k: [1, 70, 1, 32], v: [1, 70, 1, 32], g: {shape: [1, 70, 1], low: -0.2, high: 0}}
    kernels: ["from_fla.py:decayed_linear_attention"]
  - name: causal_attention
    reference: references.py:causal_attention
    inputs: {q: [1, 70, 2, 32], k: [1, 70, 2, 32], v: [1, 70, 2, 32]}
    kernels: ["fla.ops.attn:parallel_attn"]
  # These have fla's own naive references.
  - name: gated_linear_attention
    reference: from_fla.py:naive_gla
    inputs: {q: [1, 70, 1, 32], k: [1, 70, 1, 32], v: [1, 70, 1, 32], g: {shape: [1, 70, 1, 32], low: -1, high: 0}}
    kernels: ["from_fla.py:gla_in_chunks", "from_fla.py:gla_step_by_step"]
  - name: gated_delta_rule
    reference: from_fla.py:naive_delta_rule
    inputs:
      q: [1, 70, 1, 32]
      k: [1, 70, 1, 32]
      v: [1, 70, 1, 32]
      g: {shape: [1, 70, 1], dtype: float32, low: -1, high: 0}
      beta: {shape: [1, 70, 1], low: 0, high: 1}
    make: from_fla.py:unit_keys
    kernels: ["from_fla.py:delta_rule_in_chunks"]
