# Shared by the ops that have a softmax. Each derives key_dim, the length of a query's dot product with a key.
fields:
  batch: {hunt: count}
  num_heads: {hunt: breadth, values: HEADS, usual: USUAL_HEADS}
  scale: {type: float, default: null, values: SCALES}
derived:
  softmax_scale: key_dim ** -0.5 if scale == null else scale
arguments: {scale: softmax_scale}
factor:
  name: scale
  value: softmax_scale
  result: out
  causes: {0.69: "ln 2: exp2 needs a factor of log2(e)", 1.44: "log2(e): exp needs no such factor"}
precisions: [half_scores, half_accumulate, tf32, bf16_operands, int8_qk, fp8]
