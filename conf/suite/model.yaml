# Every op of +model=, as one of tp= devices sees it, in each step of decode and of prefill.
whole_model:
  decode_batches: [1, 16, 64]
  decode_lengths: [1k, 8k]
  block_sizes: [128]
  prefill_lengths: [512, 2k]
  tokens: [1k]  # further numbers of rows for the ops that take each token alone
