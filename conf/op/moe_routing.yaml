about: Chooses each token's experts and their weights, from the router's logits.
reference: runner.ops.experts.moe_routing:reference
make: runner.ops.experts.moe_routing:make
fields:
  tokens: {hunt: count}
  num_experts: {hunt: extent, usual: [8, 128, 256, 64, 160, 384, 60]}
  top_k: {hunt: breadth, values: [1, 2, 3, 4, 6, 8, 10, 16, 22]}
  scoring: {type: [softmax, sigmoid], default: softmax, convention: true}
  renormalize: {default: true, convention: true}
  bias: {default: false, values: [true]}
  expert_groups: {default: 1}
  top_groups: {default: 1}
  routed_scale: {default: 1.0}
requires:
  - num_experts % expert_groups == 0
  - top_groups <= expert_groups
  - top_k <= num_experts // expert_groups * top_groups
  - not bias or top_groups == expert_groups or num_experts >= 2 * expert_groups
inputs:
  logits: [tokens, num_experts]
  bias: {shape: [num_experts], dtype: float32, low: -0.6, high: 0.2, when: bias, grad: false}
outputs: [weights, ids]
probes:
  ties: when many logits are equal
  flat: when all logits are zero
  negative: when any bias makes all scores negative
example: {dtype: bfloat16, tokens: 16, num_experts: 32, top_k: 4}
kernels:
  cuda: {vllm: "backends.libraries.vllm:moe_routing"}
  ascend: {torch_npu: "backends.libraries.npu:moe_routing"}
