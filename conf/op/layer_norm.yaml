about: Each row less its mean, divided by its deviation, times a weight, plus a bias.
reference: runner.ops.rowwise.layer_norm:reference
make: runner.ops.rowwise.layer_norm:make
like: [_rows]
fields:
  eps: {default: 1.0e-5}
  one_plus_weight: {default: false, convention: true}
inputs:
  x: [rows, width]
  weight: [width]
  bias: [width]
probes:
  large_mean: when the mean of a row is a thousand times its deviation
example: {dtype: bfloat16, rows: 8, width: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:layer_norm"}
  cpu, cuda: {liger: "backends.libraries.liger:layer_norm", fla: "backends.libraries.fla:layer_norm"}
  cuda: {flashinfer: "backends.libraries.flash_infer:layer_norm"}
