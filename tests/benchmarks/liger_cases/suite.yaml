# Liger-Kernel's own Triton kernels. Install it with `pip install --no-deps liger-kernel`, and run with interpret=true.
dtypes: [float16, float32]
cases:
  - {case: rms_norm.yaml, kernels: ["liger_kernel.ops.rms_norm:LigerRMSNormFunction.apply"]}
  - {case: layer_norm.yaml, kernels: ["liger_kernel.ops.layer_norm:LigerLayerNormFunction.apply"]}
  - {case: softmax.yaml, kernels: ["liger_kernel.ops.softmax:LigerSoftmaxFunction.apply"]}
  - {case: swiglu.yaml, kernels: ["liger_kernel.ops.swiglu:LigerSiLUMulFunction.apply"]}
