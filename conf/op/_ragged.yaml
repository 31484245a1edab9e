# Shared by the paged ops in which each sequence brings q_len new tokens. They are the last of its context, and those
# of all sequences lie end to end. Each op derives reach, the most keys that one query sees.
like: [_paged]
fields:
  q_len: {type: count, default: 1, one_for_each: batch, hunt: count}
derived:
  queries: total(q_len, batch)
  old_len: context_len - q_len
  # The (query, key) pairs of one head, and the keys that any query reads.
  pairs: >-
    total(triangle(context_len) - triangle(old_len) - triangle(context_len - reach) + triangle(old_len - reach), batch)
  keys_read: total(min(q_len, 1) * min(context_len, q_len - 1 + reach), batch)
requires:
  - holds: largest(q_len - context_len) <= 0
    message: q_len ({q_len}) exceeds context_len ({context_len}), which includes the new tokens
inputs:
  cu_q_lens: {shape: [batch + 1], dtype: int32}
half:
  - when: batch > 1
    set:
      batch: batch // 2
      q_len: first(q_len, batch // 2)
      context_len: first(context_len, batch // 2)
      max_model_len: max_model_len or max(1, longest)
      num_blocks: num_blocks or pages
  - {when: longest > 1, set: {context_len: longest // 2, q_len: "min(longest // 2, (queries + 1) // 2)"}}
hunt:
  search: runner.ops.attention.search.RaggedSearch
