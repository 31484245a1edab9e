dtypes: [float32, bfloat16]
cases:
  - name: adam
    reference: from_bitsandbytes.py:plain_adam
    inputs: {g: [700], p: [700], m: {shape: [700], dtype: float32}, v: {shape: [700], dtype: float32, low: 0}}
    updates: [p, m, v]
    kernels: ["from_bitsandbytes.py:adam"]
