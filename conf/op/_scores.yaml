# The options that attention, paged_decode and ragged_paged_attention share. A hunt turns on those that a kernel names.
like: [_heads]
fields:
  softcap: {type: float, default: null, values: [2.0, 50.0]}
  alibi: {type: bool, default: null, values: [true]}
  sinks: {type: bool, default: null, values: [true]}
  head_dim_v: {default: null}
  kv_dtype: {type: [fp8], default: null, values: "['fp8']"}
derived:
  value_dim: head_dim_v or head_dim
  kv_type: "'float8_e4m3fn' if kv_dtype else dtype"
  has_options: softcap or alibi or sinks or head_dim_v or kv_dtype
requires:
  - {holds: softcap == null or softcap > 0, message: "softcap must be above 0, or null, not {softcap}"}
inputs:
  alibi_slopes: {shape: [num_heads], dtype: float32, when: alibi, grad: false}
  sinks: {shape: [num_heads], dtype: float32, when: sinks}
  k_scale: &scale {shape: [1], dtype: float32, when: kv_dtype, grad: false}
  v_scale: *scale
arguments: {softcap: softcap, head_dim_v: head_dim_v}
implicit: [head_dim_v]
