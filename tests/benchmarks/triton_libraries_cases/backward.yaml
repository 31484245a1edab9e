# The backward passes of Liger-Kernel's Triton kernels. Run it with interpret=true.
dtypes: [bfloat16, float16, float32]
matrix: {grad: true}
cases:
  - {case: softmax.yaml, kernels: ["liger_kernel.ops.softmax:LigerSoftmaxFunction.apply"]}
  - case: cross_entropy.yaml
    kernels: ["liger_kernel.ops.cross_entropy:LigerCrossEntropyFunction.apply"]
    matrix: {clobbers: [[logits]]}  # it writes the gradient over them
  - case: rope.yaml
    kernels: ["liger_kernel.ops.rope:LigerRopeFunction.apply"]
    matrix: {clobbers: [[q, k, grad]]}  # it rotates in place when it can
