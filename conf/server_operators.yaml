# The operators of vLLM, SGLang and aiter that a trace may hold, and the case that stands for each.
#
# `arguments` follows an operator's own, as far as they matter. For a tensor it names the axes, where *name takes the
# product of all that are left. For a number it has a name, and null skips an argument. These names are the case's
# fields, unless they start with _. Expressions in `fields` and `requires` may use them all, and _type0, _type1 and so on
# for the dtypes. The case has the dtype of the first tensor that is named, or else of argument number `dtype`.
- op: rms_norm
  operators: [_C::rms_norm, sgl_kernel::rmsnorm, aiter::rmsnorm]
  arguments: [null, ["*rows", width], null, eps]
- op: rms_norm
  operators: [sgl_kernel::gemma_rmsnorm]
  arguments: [null, ["*rows", width], null, eps]
  fields: {one_plus_weight: true}
- op: rms_norm
  operators: [vllm::rocm_aiter_rms_norm, vllm_aiter::rms_norm, vllm_ir::rms_norm, aiter::rms_norm, aiter::rmsnorm2d_fwd]
  arguments: [["*rows", width], null, eps]
- op: add_rms_norm
  operators:
    - _C::fused_add_rms_norm
    - sgl_kernel::fused_add_rmsnorm
    - vllm::rocm_aiter_rmsnorm2d_fwd_with_add
    - vllm_aiter::fused_add_rms_norm
    - vllm_ir::fused_add_rms_norm
  arguments: [["*rows", width], null, null, eps]
- op: add_rms_norm
  operators: [sgl_kernel::gemma_fused_add_rmsnorm]
  arguments: [["*rows", width], null, null, eps]
  fields: {one_plus_weight: true}
- op: add_rms_norm
  operators: [aiter::add_rmsnorm, aiter::rmsnorm2d_fwd_with_add, aiter::rmsnorm2d_fwd_with_add_ck]
  arguments: [null, ["*rows", width], null, null, null, eps]

- op: gated_activation
  operators: [_C::silu_and_mul, sgl_kernel::silu_and_mul, aiter::silu_and_mul]
  arguments: &result [["*rows", width]]
- op: gated_activation
  operators: [_C::mul_and_silu]
  arguments: *result
  fields: {gate: "'last'"}
- op: gated_activation
  operators: [_C::gelu_and_mul, sgl_kernel::gelu_and_mul, aiter::gelu_and_mul]
  arguments: *result
  fields: {activation: "'gelu'"}
- op: gated_activation
  operators: [_C::gelu_tanh_and_mul, sgl_kernel::gelu_tanh_and_mul, aiter::gelu_tanh_and_mul]
  arguments: *result
  fields: {activation: "'gelu_tanh'"}
- op: gated_activation
  operators: [_C::swigluoai_and_mul]
  arguments: *result
  fields: {activation: "'gpt_oss'", gate: "'interleaved'"}

- op: rope
  operators: [_C::rotary_embedding, sgl_kernel::rotary_embedding, vllm_aiter::rotary_embedding]
  arguments: [null, [tokens, "*_q"], [_, "*_k"], head_dim, [max_position, _turned], _neox]
  fields:
    num_heads: _q // head_dim
    num_kv_heads: _k // head_dim
    rotary_dim: _turned if _turned < head_dim else null
    style: "'neox' if _neox else 'interleaved'"

- op: kv_cache_write
  operators: [_C_cache_ops::reshape_and_cache_flash, aiter::reshape_and_cache_flash]
  arguments: [[tokens, num_kv_heads, head_dim], null, [_, block_size, "*_"]]
  fields: {kv_dtype: "null if _type2 == _type0 else 'fp8'"}
- op: kv_cache_write
  operators: [sglang::store_cache]
  arguments: [[tokens, "*head_dim"]]
  fields: {num_kv_heads: 1, block_size: 1}  # it copies a token's heads as one row

- op: varlen_attention
  operators: [vllm::unified_attention, vllm::unified_attention_with_output]
  arguments: [[tokens, num_heads, head_dim], [_, num_kv_heads, _]]
  dtype: 1  # the queries may be FP8
  fields: {causal: true, batch: 1}
  lacks: the lengths of the sequences and their window, so its cases have the new tokens as one sequence
- op: ragged_paged_attention
  operators: [aiter::mha_batch_prefill]
  arguments: [[_tokens, num_heads, head_dim], ["*_", num_kv_heads, _], null, [_ends], null, null, null, context_len,
              null, null, _softcap, null, _causal, _left]
  requires: _causal
  fields:
    batch: _ends - 1
    q_len: ceil_div(_tokens, _ends - 1)
    block_size: 1
    softcap: _softcap or null
    window: _left + 1 if _left >= 0 else null
  lacks: &each_length each sequence's length, so its cases give all the longest
- op: paged_decode
  operators: [_C::paged_attention_v1]
  arguments: [null, [batch, num_heads, head_dim], null, null, num_kv_heads, null, null, null, block_size, context_len]
  lacks: *each_length
- op: paged_decode
  operators: [_C::paged_attention_v2]
  arguments: [null, null, null, null, [batch, num_heads, head_dim], null, null, num_kv_heads, null, null, null,
              block_size, context_len]
  lacks: *each_length
- op: merge_attention
  operators: [_C::merge_attn_states]
  arguments: [[tokens, num_heads, head_dim]]

- op: moe_routing
  operators: [_moe_C::topk_softmax, aiter::topk_softmax]
  arguments: [[tokens, top_k], null, null, [_, num_experts]]
  dtype: 3
- op: moe_routing
  operators: [sgl_kernel::topk_softmax]
  arguments: [[tokens, top_k], null, [_, num_experts]]
  dtype: 2
- op: fused_moe
  operators:
    - vllm::fused_experts
    - vllm::inplace_fused_experts
    - vllm::outplace_fused_experts
    - vllm::rocm_aiter_fused_moe
    - sglang::inplace_fused_experts
    - sglang::outplace_fused_experts
    - aiter::fused_moe_
  arguments: [[tokens, hidden], [num_experts, _columns, _], [_, _, intermediate], [_, top_k]]
  requires: _type1 == _type0 and _columns == 2 * intermediate

- op: gemm
  operators: [vllm::rocm_unquantized_gemm, aiter::gemm_a16w16]
  arguments: [["*m", k], [n, _], ["*_bias"]]
  fields: {transpose_b: true, bias: _bias > 1 or null}
- op: scaled_gemm
  operators: [_C::cutlass_scaled_mm]
  arguments: [[m, n], [_, k], null, ["*_a_scales"], ["*_b_scales"], ["*_bias"]]
  fields:
    format: "'int8' if _type1 == 'int8' else 'fp8'"
    granularity: "'block' if _a_scales > m else 'tensor' if _a_scales == _b_scales == 1 else 'token'"
    bias: _bias > 1 or null
- op: quantize
  operators: [_C::dynamic_scaled_fp8_quant]
  arguments: &to_quantize [null, ["*rows", width]]
  fields: {granularity: "'tensor'"}
- op: quantize
  operators: [_C::dynamic_per_token_scaled_fp8_quant]
  arguments: *to_quantize
- op: quantize
  operators: [_C::per_token_group_fp8_quant]
  arguments: [["*rows", width], null, null, group_size]
  fields: {granularity: "'block'"}
