# Shared by the ops in which groups of query heads read one KV head.
like: [_softmax]
fields:
  num_heads: {hunt: breadth, multiple_of: num_kv_heads, values: num_kv_heads * GROUP_SIZES}
  num_kv_heads: {hunt: breadth, values: "first(HEADS, 8)"}
  head_dim: {values: HEAD_DIMS}
derived:
  key_dim: head_dim
  group_size: num_heads // num_kv_heads
hunt:
  slim: {head_dim: 8}
