# The cube units' rate, which is below the headline one. No bandwidth is confirmed: about 1.6 TB/s is quoted for a
# 910C die, and 1.1 TB/s has been measured on a 910B. A 910C is two dies, each a device of its own.
910b1:
  names: ["*910B1"]
  tflops: {bfloat16: 373.9}
  gb_per_s: 1600
  cache_mib: 192
  unconfirmed: [gb_per_s]
  arch: Ascend910B1
  processors: 24
  limits: &a2
    compiler: npu
    shared_bytes: 196608
    programs: 65535
    source: bishengir-compile's messages, which also hold L1 to 512 KiB and L0C to 128; triton-ascend for the grid
910b2:
  names: ["*910B2*"]
  tflops: {bfloat16: 353.9}
  gb_per_s: 1600
  cache_mib: 192
  unconfirmed: [gb_per_s]
  arch: Ascend910B2
  processors: 24
  limits: *a2
910b3:
  names: ["*910B3"]
  tflops: {bfloat16: 294.9}
  gb_per_s: 1600
  cache_mib: 192
  unconfirmed: [gb_per_s]
  arch: Ascend910B3
  processors: 20
  limits: *a2
910b4:
  names: ["*910B4*"]
  tflops: {bfloat16: 245.8}
  gb_per_s: 1600
  cache_mib: 168
  unconfirmed: [gb_per_s]
  arch: Ascend910B4
  processors: 20
  limits: *a2
910c:
  names: ["*910_93*"]
  tflops: {bfloat16: 353.9}
  gb_per_s: 1600
  cache_mib: 192
  unconfirmed: [gb_per_s]
  arch: Ascend910_9391
  processors: 24
  limits: *a2
