# The attention and the matrix products of +model=, as one of tp= devices sees them.
whole_model:
  decode_batches: [1, 16, 64]
  decode_lengths: [1k, 8k]
  block_sizes: [128]
  prefill_lengths: [512, 2k]
  tokens: [1, 64, 1k]  # the rows of each product
