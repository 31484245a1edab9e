# For each kernel, the case that a user would declare. With hunt, the fault shows only at other shapes.
- kernel: tests.zoo.reported.built_in:decode_whole_pages
  right: false
  case:
    op: paged_decode
    dtype: bfloat16
    batch: 3
    num_heads: 8
    num_kv_heads: 2
    head_dim: 128
    block_size: 16
    context_len: [300, 64, 17]
- kernel: tests.zoo.reported.built_in:decode_head_tiles
  right: false
  case: {op: paged_decode, dtype: bfloat16, batch: 2, num_heads: 32, num_kv_heads: 2, head_dim: 64, block_size: 16, context_len: 200}
  hunt: true
- kernel: tests.zoo.reported.built_in:decode_partitions
  right: true
  case:
    op: paged_decode
    dtype: bfloat16
    batch: 3
    num_heads: 8
    num_kv_heads: 2
    head_dim: 128
    block_size: 16
    context_len: [300, 64, 17]
- kernel: tests.zoo.reported.built_in:attention_sentinel
  right: false
  case: {op: attention, dtype: bfloat16, batch: 1, num_heads: 4, num_kv_heads: 2, head_dim: 128, q_len: 64, kv_len: 128, causal: true}
- kernel: tests.zoo.reported.built_in:attention_window_blocks
  right: false
  case: {op: attention, dtype: bfloat16, batch: 1, num_heads: 4, num_kv_heads: 2, head_dim: 64, q_len: 192, kv_len: 192, causal: true,
    window: 64}
- kernel: tests.zoo.reported.built_in:attention_online
  right: true
  case: {op: attention, dtype: bfloat16, batch: 1, num_heads: 4, num_kv_heads: 2, head_dim: 64, q_len: 192, kv_len: 192, causal: true,
    window: 64, return_lse: true}
- kernel: tests.zoo.reported.built_in:attention_split_combine
  right: false
  case: {op: attention, dtype: float16, batch: 1, num_heads: 4, num_kv_heads: 4, head_dim: 64, q_len: 4, kv_len: 512, layout: NHD}
- kernel: tests.zoo.reported.built_in:gemm_staged
  right: false
  case: {op: gemm, dtype: bfloat16, m: 1, n: 256, k: 1024}
  hunt: true
- kernel: tests.zoo.reported.built_in:gemm_split_k
  right: true
  case: {op: gemm, dtype: float16, m: 16, n: 128, k: 1000}
- kernel: tests.zoo.reported.built_in:grouped_global_tiles
  right: false
  case: {op: grouped_gemm, dtype: bfloat16, m: 512, n: 128, k: 128, num_groups: 4}
- kernel: tests.zoo.reported.built_in:grouped_host_count
  right: false
  case: {op: grouped_gemm, dtype: bfloat16, m: 512, n: 128, k: 128, num_groups: 4}
- kernel: tests.zoo.reported.built_in:grouped_swizzled
  right: true
  case: {op: grouped_gemm, dtype: bfloat16, m: 512, n: 128, k: 128, num_groups: 4}
- kernel: tests.zoo.reported.built_in:logits_token_table
  right: false
  case:
    op: paged_mqa_logits
    batch: 2
    next_n: 2
    num_heads: 32
    head_dim: 128
    block_size: 64
    context_len: [300, 129]
- kernel: tests.zoo.reported.built_in:logits_chunked
  right: true
  case:
    op: paged_mqa_logits
    batch: 2
    next_n: 2
    num_heads: 32
    head_dim: 128
    block_size: 64
    context_len: [300, 129]
- kernel: tests.zoo.reported.references:layer_norm_padded
  right: false
  case:
    reference: tests.zoo.reported.references:layer_norm
    dtype: bfloat16
    rows: 32
    width: 768
    eps: 1.0e-05
    inputs:
      x: [rows, width]
      weight: [width]
      bias: [width]
- kernel: tests.zoo.reported.references:layer_norm_masked
  right: true
  case:
    reference: tests.zoo.reported.references:layer_norm
    dtype: bfloat16
    rows: 32
    width: 768
    eps: 1.0e-05
    inputs:
      x: [rows, width]
      weight: [width]
      bias: [width]
- kernel: tests.zoo.reported.references:grouped_topk_zero_fill
  right: false
  case:
    reference: tests.zoo.reported.references:grouped_topk
    dtype: float32
    tokens: 32
    experts: 256
    groups: 8
    top_groups: 4
    top_k: 8
    requires: [experts % groups == 0, experts >= 2*groups, experts//groups*top_groups >= top_k]
    inputs:
      logits: [tokens, experts]
      bias: [experts]
- kernel: tests.zoo.reported.references:rope_model_dtype
  right: false
  case:
    reference: tests.zoo.reported.references:rope
    dtype: bfloat16
    tokens: 32
    heads: 4
    head_dim: 128
    theta: 10000.0
    requires: [head_dim % 2 == 0]
    inputs:
      x: [tokens, heads, head_dim]
      positions:
        shape: [tokens]
        dtype: int64
        low: 0
        high: 4096
- kernel: tests.zoo.reported.references:rope_complex
  right: true
  case:
    reference: tests.zoo.reported.references:rope
    dtype: bfloat16
    tokens: 32
    heads: 4
    head_dim: 128
    theta: 10000.0
    requires: [head_dim % 2 == 0]
    inputs:
      x: [tokens, heads, head_dim]
      positions:
        shape: [tokens]
        dtype: int64
        low: 0
        high: 4096
- kernel: tests.zoo.reported.references:block_quant_plain_scale
  right: false
  case:
    reference: tests.zoo.reported.references:block_quant
    dtype: bfloat16
    rows: 16
    width: 512
    requires: [width % 128 == 0]
    inputs:
      x: [rows, width]
- kernel: tests.zoo.reported.references:block_quant_floored
  right: true
  case:
    reference: tests.zoo.reported.references:block_quant
    dtype: bfloat16
    rows: 16
    width: 512
    requires: [width % 128 == 0]
    inputs:
      x: [rows, width]
- kernel: tests.zoo.reported.references:softcap_attention_exp
  right: false
  case:
    reference: tests.zoo.reported.references:softcap_attention
    dtype: bfloat16
    heads: 2
    length: 64
    head_dim: 128
    cap: 50.0
    inputs:
      q: [heads, length, head_dim]
      k: [heads, length, head_dim]
      v: [heads, length, head_dim]
- kernel: tests.zoo.reported.references:top_k_renorm_by_rank
  right: false
  case:
    reference: tests.zoo.reported.references:top_k_renorm
    dtype: bfloat16
    rows: 8
    vocab: 2048
    top_k: 50
    requires: [vocab >= top_k]
    inputs:
      logits: [rows, vocab]
- kernel: tests.zoo.reported.references:store_kv_every_row
  right: false
  case:
    reference: tests.zoo.reported.references:store_kv
    dtype: bfloat16
    tokens: 16
    slots: 128
    width: 256
    updates: [k_cache, v_cache]
    make: tests.zoo.reported.references:make_slots
    requires: [slots > tokens]
    inputs:
      k: [tokens, width]
      v: [tokens, width]
      k_cache: [slots, width]
      v_cache: [slots, width]
      loc:
        shape: [tokens]
        dtype: int64
        low: 0
        high: slots
- kernel: tests.zoo.reported.references:gated_scan_full_chunks
  right: false
  case:
    reference: tests.zoo.reported.references:gated_scan
    dtype: bfloat16
    batch: 2
    length: 100
    dim: 32
    inputs:
      q: [batch, length, dim]
      k: [batch, length, dim]
      v: [batch, length, dim]
      g:
        shape: [batch, length]
        dtype: float32
        low: -0.5
        high: 0.0
- kernel: tests.zoo.reported.references:gated_scan_chunked
  right: true
  case:
    reference: tests.zoo.reported.references:gated_scan
    dtype: bfloat16
    batch: 2
    length: 100
    dim: 32
    inputs:
      q: [batch, length, dim]
      k: [batch, length, dim]
      v: [batch, length, dim]
      g:
        shape: [batch, length]
        dtype: float32
        low: -0.5
        high: 0.0
- kernel: tests.zoo.reported.references:token_losses_scalar_grad
  right: false
  case:
    reference: tests.zoo.reported.references:token_losses
    dtype: bfloat16
    rows: 16
    vocab: 1000
    inputs:
      logits: [rows, vocab]
      target:
        shape: [rows]
        dtype: int64
        low: 0
        high: vocab
  keys: {grad: true}
- kernel: tests.zoo.reported.references:token_losses_online
  right: true
  case:
    reference: tests.zoo.reported.references:token_losses
    dtype: bfloat16
    rows: 16
    vocab: 1000
    inputs:
      logits: [rows, vocab]
      target:
        shape: [rows]
        dtype: int64
        low: 0
        high: vocab
  keys: {grad: true}
- kernel: tests.zoo.reported.references:gemma_norm_reuse
  right: false
  case:
    reference: tests.zoo.reported.references:gemma_norm
    dtype: bfloat16
    rows: 32
    width: 512
    eps: 1.0e-06
    inputs:
      x: [rows, width]
      weight: [width]
  keys: {grad: true}
- kernel: tests.zoo.reported.references:short_conv_clamped
  right: false
  case:
    reference: tests.zoo.reported.references:short_conv
    dtype: bfloat16
    batch: 2
    dim: 64
    length: 64
    taps: 4
    inputs:
      x: [batch, dim, length]
      weight: [dim, taps]
      state: [batch, dim, taps]
  keys: {grad: true}
  hunt: true
