about: The two products and the activation of each token's experts, summed by their weights.
reference: runner.ops.experts.fused_moe:reference
make: runner.ops.experts.fused_moe:make
fields:
  tokens: {hunt: count}
  hidden: {hunt: extent}
  intermediate: {hunt: extent}
  num_experts: {values: [1, 2, 3, 8, 16, 33, 64]}
  top_k: {hunt: breadth, values: [1, 2, 3, 4, 6, 8]}
  activation: {type: [silu, gelu, gelu_tanh, gpt_oss], default: silu, convention: true}
  gate: {type: [first, last, interleaved], default: first, convention: true}
requires: [top_k <= num_experts]
inputs:
  x: [tokens, hidden]
  w1: {shape: [num_experts, 2 * intermediate, hidden], low: -sqrt(3 / hidden), high: sqrt(3 / hidden)}
  w2: {shape: [num_experts, hidden, intermediate], low: -sqrt(3 / intermediate), high: sqrt(3 / intermediate)}
  weights: {shape: [tokens, top_k], dtype: float32, low: 0.05, high: 1}
  ids: {shape: [tokens, top_k], dtype: int32}
probes:
  empty: when every other expert gets no token
  crowded: when all tokens go to the last experts
flops: 6 * tokens * top_k * hidden * intermediate
bytes: 2 * bytes_x + (bytes_w1 + bytes_w2) * (1 - (1 - top_k / num_experts) ** min(tokens, 256))  # the experts in use
example: {dtype: bfloat16, tokens: 20, hidden: 64, intermediate: 32, num_experts: 4, top_k: 2}
kernels:
  cuda: {vllm: "backends.libraries.vllm:fused_moe"}
