# Liger-Kernel's own Triton kernels. Install it with `pip install --no-deps liger-kernel`, and run with interpret=true.
dtypes: [float16, float32]
cases:
  - {case: softmax.yaml, kernels: ["liger_kernel.ops.softmax:LigerSoftmaxFunction.apply"]}
  - {case: relu_squared.yaml, kernels: ["liger_kernel.ops.relu_squared:LigerReLUSquaredFunction.apply"]}
  - {case: cross_entropy.yaml, kernels: ["liger_kernel.ops.cross_entropy:LigerCrossEntropyFunction.apply"]}
  - {case: total_variation.yaml, kernels: ["liger_kernel.ops.tvd:LigerTVDLossFunction.apply"]}
  - case: rope.yaml
    kernels: ["liger_kernel.ops.rope:LigerRopeFunction.apply"]
    matrix: {clobbers: [[q, k]]}  # it rotates in place when it can
