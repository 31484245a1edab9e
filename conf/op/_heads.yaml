# Shared by the ops in which groups of query heads read one KV head.
like: [_softmax]
fields:
  num_heads: {hunt: breadth, multiple_of: num_kv_heads, values: num_kv_heads * GROUP_SIZES, usual: num_kv_heads * USUAL_GROUP_SIZES}
  num_kv_heads: {hunt: breadth, values: "first(HEADS, 8)", usual: [8, 1, 4]}
  head_dim: {values: HEAD_DIMS, usual: USUAL_HEAD_DIMS}
derived:
  key_dim: head_dim
  group_size: num_heads // num_kv_heads
hunt:
  slim: {head_dim: 8}
