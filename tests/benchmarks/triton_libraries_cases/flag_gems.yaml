dtypes: [bfloat16]
cases:
  - {name: log_softmax, reference: "references.py:log_softmax", inputs: {x: [5, 300]}, kernels: ["from_flag_gems.py:log_softmax"]}
  - {name: argmax, reference: "references.py:argmax", inputs: {x: [5, 300]}, kernels: ["from_flag_gems.py:argmax"]}
  - {name: triu, reference: "references.py:triu", inputs: {x: [9, 50]}, kernels: ["from_flag_gems.py:triu"]}
  - {name: var_mean, reference: "references.py:var_mean", inputs: {x: [3, 50]}, kernels: ["from_flag_gems.py:var_mean"]}
  - {name: mv, reference: "references.py:matmul", inputs: {a: [9, 100], b: [100]}, kernels: ["from_flag_gems.py:mv"]}
  - {name: bmm, reference: "references.py:matmul", inputs: {a: [2, 40, 50], b: [2, 50, 24]}, kernels: ["from_flag_gems.py:bmm"]}
  - name: skip_layer_norm
    reference: references.py:skip_layer_norm
    inputs: {x: [5, 300], residual: [5, 300], weight: [300], bias: [300]}
    eps: 1.0e-6
    kernels: ["from_flag_gems.py:skip_layer_norm"]
