_target_: rms_norm.RmsNorm
kernels:
  cpu: {torch: "rms_norm:kernel"}
