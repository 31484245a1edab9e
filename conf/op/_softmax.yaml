# Shared by the ops that have a softmax. Each derives key_dim, the length of a query's dot product with a key.
fields:
  batch: {hunt: count}
  num_heads: {hunt: breadth, values: HEADS, usual: USUAL_HEADS}
  scale: {type: float, default: null, values: SCALES}
derived:
  softmax_scale: key_dim ** -0.5 if scale == null else scale
arguments: {scale: softmax_scale}
precisions: [half_scores, half_accumulate, tf32, bf16_operands, int8_qk, fp8]
