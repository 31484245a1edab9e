# Shared by the ops whose sequences lie in a pool of pages.
fields:
  batch: {hunt: count}
  block_size: {values: PAGE_SIZES, usual: USUAL_PAGE_SIZES}
  context_len: {type: count, one_for_each: batch, hunt: extent}
  max_model_len: {default: null}
  num_blocks: {default: null}
derived:
  tokens: total(context_len, batch)
  longest: largest(context_len)
  live_pages: total(ceil_div(context_len, block_size), batch)
  # Two more pages belong to no sequence, for unused table entries to point at.
  least_pages: live_pages + 2
  # In a far larger pool the live pages are at the top, and the rest is never touched.
  surplus_pages: (num_blocks or 0) - 4 * least_pages
  idle_pages: surplus_pages if surplus_pages * block_size > 2**18 and not strided else 0
  pages: (num_blocks or least_pages) - idle_pages
  slots: pages * block_size
  table_width: max(1, ceil_div(max_model_len or longest, block_size))
requires:
  - {holds: longest <= (max_model_len or longest), message: "context_len ({longest}) exceeds max_model_len ({max_model_len})"}
  - {holds: pages >= live_pages, message: "num_blocks is {pages}, but the sequences need {live_pages} pages"}
inputs:
  block_table: {shape: [batch, table_width], dtype: int32, shift: idle_pages}
  context_lens: {shape: [batch], dtype: int32}
half:
  - when: batch > 1
    front: true
    set:
      batch: batch // 2
      context_len: first(context_len, batch // 2)
      max_model_len: max_model_len or max(1, longest)
      num_blocks: num_blocks or pages
  - {when: longest > 1, set: {context_len: longest // 2}}
hunt:
  empty: {context_len: 0}
  tight: {max_model_len: null, num_blocks: null}
  search: runner.ops.attention.search.PagedSearch
