dtypes: [bfloat16]
cases:
  - name: rms_norm
    reference: references.py:rms_norm
    inputs: {x: [5, 300], weight: [300]}
    eps: 1.0e-6
    kernels: ["from_sglang.py:rms_norm"]
  - {name: row_sums, reference: "references.py:row_sums", dtype: float32, inputs: {x: [5, 12]}, kernels: ["from_sglang.py:row_sums"]}
  - name: delta_rule_gates
    reference: references.py:delta_rule_gates
    inputs: {log_rate: {shape: [12], low: -3, high: 3}, a: [5, 12], b: [5, 12], bias: [12]}
    kernels: ["from_sglang.py:delta_rule_gates"]
