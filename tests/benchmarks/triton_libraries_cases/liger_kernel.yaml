dtypes: [bfloat16]
cases:
  - {case: softmax.yaml, kernels: ["liger_kernel.ops.softmax:LigerSoftmaxFunction.apply"]}
  - {case: relu_squared.yaml, kernels: ["liger_kernel.ops.relu_squared:LigerReLUSquaredFunction.apply"]}
  - {case: cross_entropy.yaml, kernels: ["liger_kernel.ops.cross_entropy:LigerCrossEntropyFunction.apply"]}
  - {case: total_variation.yaml, kernels: ["liger_kernel.ops.tvd:LigerTVDLossFunction.apply"]}
  - case: rope.yaml
    kernels: ["liger_kernel.ops.rope:LigerRopeFunction.apply"]
    matrix: {clobbers: [[q, k]]}  # it rotates in place when it can
  - name: rms_norm
    reference: references.py:rms_norm
    inputs: {x: [5, 300], weight: [300]}
    eps: 1.0e-6
    kernels: ["liger_kernel.ops.rms_norm:LigerRMSNormFunction.apply"]
  - name: layer_norm
    reference: references.py:layer_norm
    inputs: {x: [5, 300], weight: [300], bias: [300]}
    eps: 1.0e-6
    kernels: ["liger_kernel.ops.layer_norm:LigerLayerNormFunction.apply"]
  - name: group_norm
    reference: references.py:group_norm
    inputs: {x: [2, channels, 50], weight: [channels], bias: [channels]}
    channels: 6
    groups: 2
    eps: 1.0e-6
    kernels: ["liger_kernel.ops.group_norm:LigerGroupNormFunction.apply"]
  - name: swiglu
    reference: references.py:swiglu
    inputs: {a: [5, 300], b: [5, 300]}
    kernels: ["liger_kernel.ops.swiglu:LigerSiLUMulFunction.apply"]
  - name: geglu
    reference: references.py:geglu
    inputs: {a: [5, 300], b: [5, 300]}
    kernels: ["liger_kernel.ops.geglu:LigerGELUMulFunction.apply"]
  - name: dynamic_tanh
    reference: references.py:dynamic_tanh
    inputs: {x: [5, 300], alpha: [1], gamma: [300], beta: [300]}
    kernels: ["liger_kernel.ops.dyt:LigerDyTFunction.apply"]
