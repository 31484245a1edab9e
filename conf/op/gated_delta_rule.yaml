about: The linear attention of Gated DeltaNet, with a carried state.
reference: runner.ops.recurrent.gated_delta_rule:reference
make: runner.ops.recurrent.gated_delta_rule:make
fields:
  batch: {hunt: count}
  seq_len: {hunt: extent}
  num_heads: {hunt: breadth, values: "first(HEADS, 8)"}
  head_dim: {values: "first(HEAD_DIMS, 21)", usual: [128, 64, 256]}
  head_dim_v: {default: null}
  scale: {type: float, default: null}
  state_layout: {type: [kv, vk], default: kv, convention: true}
  decay: {type: [log, factor], default: log, convention: true}
derived:
  value_dim: head_dim_v or head_dim
arguments: {scale: head_dim ** -0.5 if scale == null else scale}
inputs:
  v: [batch, seq_len, num_heads, value_dim]
  q: &keys [batch, seq_len, num_heads, head_dim]
  k: *keys
  g: {shape: [batch, seq_len, num_heads], dtype: float32}
  beta: [batch, seq_len, num_heads]
  initial_state:
    shape: "[batch, num_heads, head_dim, value_dim] if state_layout == 'kv' else [batch, num_heads, value_dim, head_dim]"
    dtype: float32
outputs: [out, final_state]
probes:
  forgets: when the state decays by e^-20 or so at each token
  remembers: when the state does not decay
flops: 6 * batch * seq_len * num_heads * head_dim * value_dim
example: {dtype: bfloat16, batch: 2, seq_len: 9, num_heads: 2, head_dim: 16}
kernels:
  cpu, cuda:
    fla: backends.libraries.fla:gated_delta_rule
    fla_recurrent: backends.libraries.fla:recurrent_gated_delta_rule
