# For one JAX device, from JAX's own table of chips. On v7 a device is one of the chip's two cores.
v4:
  names: ["TPU v4"]
  tflops: {bfloat16: 275}
  gb_per_s: 1230
  arch: TPU v4
  limits: {compiler: tpu, shared_bytes: 16777216, scalar_bytes: 1048576, source: JAX's tpu_info.py}
v5e:
  names: ["TPU v5 lite", "TPU v5e"]
  tflops: {bfloat16: 197, int8: 394}
  gb_per_s: 820
  arch: TPU v5e
  limits: &vmem_128m {compiler: tpu, shared_bytes: 134217728, scalar_bytes: 1048576, source: JAX's tpu_info.py}
v5p:
  names: ["TPU v5", "TPU v5p"]
  tflops: {bfloat16: 459, int8: 918}
  gb_per_s: 2460
  arch: TPU v5p
  limits: &vmem_64m {compiler: tpu, shared_bytes: 67108864, scalar_bytes: 1048576, source: JAX's tpu_info.py}
v6e:
  names: ["TPU v6 lite", "TPU v6e"]
  tflops: {bfloat16: 920, int8: 1840, float8_e4m3fn: 920}
  gb_per_s: 1640
  arch: TPU v6e
  limits: *vmem_128m
v7:
  names: ["TPU7", "TPU7x"]
  tflops: {bfloat16: 1155, float8_e4m3fn: 2300}
  gb_per_s: 3700
  arch: TPU7x
  limits: *vmem_64m
