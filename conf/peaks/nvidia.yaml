# Dense rates, without sparsity. `names` are patterns for the device's name, and the first chip to match is taken.
# The figures are from the data sheets as others quote them. Those that were not checked so are marked as unconfirmed.
gb200:
  names: ["*GB200*", "*GB300*"]
  tflops: {bfloat16: 2500, tf32: 1250, float32: 80, float8_e4m3fn: 5000, float4: 10000}
  gb_per_s: 8000
  cache_mib: 126
  unconfirmed: [tflops, gb_per_s]
  arch: sm100
  processors: 148
  limits: &sm100
    compiler: cuda
    threads: 1024
    grid: [2147483647, 65535, 65535]
    shared_bytes: 232448
    tensor_memory_columns: 512
    source: cuda_occupancy.h of CUDA 13.0, less the 1 KiB that CUDA keeps; Triton's compiler.py for the tensor memory
b300:
  names: ["* B300*"]
  tflops: {bfloat16: 2250, tf32: 1100, float32: 75, float8_e4m3fn: 4500, float4: 13500}
  gb_per_s: 8000
  cache_mib: 126
  unconfirmed: [tflops, gb_per_s]
  arch: sm103
  processors: 148
  limits: *sm100
b200:
  names: ["* B200*"]
  tflops: {bfloat16: 2250, tf32: 1100, float32: 75, float8_e4m3fn: 4500, int8: 4500, float4: 9000}
  gb_per_s: 8000  # also quoted as 7700; the higher figure calls no true time suspect
  cache_mib: 126
  unconfirmed: [gb_per_s]
  arch: sm100
  processors: 148
  limits: *sm100
h200:
  names: ["* H200"]
  tflops: &hopper {bfloat16: 989, tf32: 495, float32: 67, float8_e4m3fn: 1979, int8: 1979}
  gb_per_s: 4800
  cache_mib: 50
  arch: sm90
  processors: 132
  limits: &sm90
    compiler: cuda
    threads: 1024
    grid: [2147483647, 65535, 65535]
    shared_bytes: 232448
    source: cuda_occupancy.h of CUDA 13.0, less the 1 KiB that CUDA keeps; torch's tests agree
h200_nvl:
  names: ["* H200 NVL"]
  tflops: {bfloat16: 835, tf32: 418, float32: 60, float8_e4m3fn: 1671, int8: 1671}
  gb_per_s: 4800
  cache_mib: 50
  unconfirmed: [tflops, gb_per_s]
  arch: sm90
  processors: 132
  limits: *sm90
gh200_144gb:
  names: ["*GH200 144G*"]
  tflops: *hopper
  gb_per_s: 4900
  cache_mib: 60
  unconfirmed: [gb_per_s]
  arch: sm90
  processors: 132
  limits: *sm90
gh200:
  names: ["*GH200*"]
  tflops: *hopper
  gb_per_s: 4000
  cache_mib: 60
  unconfirmed: [gb_per_s]
  arch: sm90
  processors: 132
  limits: *sm90
h100_pcie:
  names: ["*H100 PCIe*", "*H800 PCIe*"]
  tflops: {bfloat16: 756, tf32: 378, float32: 51.2, float8_e4m3fn: 1513, int8: 1513}
  gb_per_s: 2000
  cache_mib: 50
  unconfirmed: [gb_per_s]
  arch: sm90
  processors: 114
  limits: *sm90
h100_nvl:
  names: ["*H100 NVL*"]
  tflops: {bfloat16: 835, tf32: 418, float32: 60, float8_e4m3fn: 1671, int8: 1671}
  gb_per_s: 3900
  cache_mib: 60
  unconfirmed: [tflops, gb_per_s]
  arch: sm90
  processors: 132
  limits: *sm90
h100:
  names: ["*H100 80GB HBM3", "*H100 SXM*", "* H100", "* H800"]
  tflops: *hopper
  gb_per_s: 3350
  cache_mib: 50
  arch: sm90
  processors: 132
  limits: *sm90
h20:
  names: ["* H20"]
  tflops: &h20 {bfloat16: 148, tf32: 74, float32: 44, float8_e4m3fn: 296, int8: 296}
  gb_per_s: 4000
  cache_mib: 60
  unconfirmed: [tflops, gb_per_s]
  arch: sm90
  processors: 78
  limits: *sm90
h20_3e:
  names: ["* H20-3e"]
  tflops: *h20
  gb_per_s: 4800
  cache_mib: 60
  unconfirmed: [tflops, gb_per_s]
  arch: sm90
  processors: 78
  limits: *sm90
a100_80gb: &a100
  names: ["*A[18]00-SXM4-80GB"]
  tflops: &ampere {bfloat16: 312, tf32: 156, float32: 19.5, int8: 624}
  gb_per_s: 2039
  cache_mib: 40
  arch: sm80
  processors: 108
  limits: &sm80
    compiler: cuda
    threads: 1024
    grid: [2147483647, 65535, 65535]
    shared_bytes: 166912
    source: cuda_occupancy.h of CUDA 13.0, less the 1 KiB that CUDA keeps; torch's tests agree
a100: *a100
a100_80gb_pcie:
  names: ["*A[18]00 80GB PCIe"]
  tflops: *ampere
  gb_per_s: 1935
  cache_mib: 40
  arch: sm80
  processors: 108
  limits: *sm80
a100_40gb:
  names: ["*A[18]00-*-40GB"]
  tflops: *ampere
  gb_per_s: 1555
  cache_mib: 40
  arch: sm80
  processors: 108
  limits: *sm80
a10:
  names: ["* A10"]
  tflops: {bfloat16: 125, tf32: 62.5, float32: 31.2, int8: 250}
  gb_per_s: 600
  cache_mib: 6
  arch: sm86
  processors: 72
  limits: &sm86
    compiler: cuda
    threads: 1024
    grid: [2147483647, 65535, 65535]
    shared_bytes: 101376
    source: cuda_occupancy.h of CUDA 13.0, less the 1 KiB that CUDA keeps
a10g:
  names: ["* A10G"]
  tflops: {bfloat16: 70, tf32: 35, float32: 35, int8: 140}
  gb_per_s: 600
  cache_mib: 6
  unconfirmed: [tflops, gb_per_s]
  arch: sm86
  processors: 80
  limits: *sm86
l40s:
  names: ["* L40S"]
  tflops: {bfloat16: 362, tf32: 183, float32: 91.6, float8_e4m3fn: 733, int8: 733}
  gb_per_s: 864
  cache_mib: 96
  unconfirmed: [gb_per_s]
  arch: sm89
  processors: 142
  limits: *sm86
l40:
  names: ["* L40"]
  tflops: {bfloat16: 181, tf32: 90.5, float32: 90.5, float8_e4m3fn: 362, int8: 362}
  gb_per_s: 864
  cache_mib: 96
  unconfirmed: [tflops, gb_per_s]
  arch: sm89
  processors: 142
  limits: *sm86
l4:
  names: ["* L4"]
  tflops: {bfloat16: 121, tf32: 60, float32: 30.3, float8_e4m3fn: 242, int8: 242}
  gb_per_s: 300
  cache_mib: 48
  unconfirmed: [gb_per_s]
  arch: sm89
  processors: 58
  limits: *sm86
rtx_a6000:
  names: ["*RTX A6000"]
  tflops: {bfloat16: 154.8, tf32: 77.4, float32: 38.7, int8: 309.7}
  gb_per_s: 768
  cache_mib: 6
  unconfirmed: [tflops, gb_per_s]
  arch: sm86
  processors: 84
  limits: *sm86
rtx_pro_6000:
  names: ["*RTX PRO 6000*"]
  tflops: {bfloat16: 504, tf32: 252, float32: 125, float8_e4m3fn: 1008, int8: 1008, float4: 2015}
  gb_per_s: 1792
  cache_mib: 128
  unconfirmed: [tflops, gb_per_s]
  arch: sm120
  processors: 188
  limits: *sm86
gb10:
  names: ["* GB10"]
  tflops: {bfloat16: 125, tf32: 62.5, float32: 31, float8_e4m3fn: 250, int8: 250, float4: 500}
  gb_per_s: 273
  cache_mib: 24
  unconfirmed: [tflops, gb_per_s]
  arch: sm121
  processors: 48
  limits: *sm86
rtx_5090:
  names: ["*RTX 5090"]
  tflops: {bfloat16: 209.5, tf32: 104.8, float32: 104.8, float8_e4m3fn: 419, int8: 838, float4: 1676}
  gb_per_s: 1792
  cache_mib: 96
  unconfirmed: [tflops, gb_per_s]
  arch: sm120
  processors: 170
  limits: *sm86
rtx_3090:
  names: ["*RTX 3090"]
  tflops: {bfloat16: 71, tf32: 35.6, float32: 35.6, int8: 284}
  gb_per_s: 936
  cache_mib: 6
  unconfirmed: [tflops, gb_per_s]
  arch: sm86
  processors: 82
  limits: *sm86
rtx_4090:
  names: ["*RTX 4090"]
  tflops: {bfloat16: 165, tf32: 82.6, float32: 82.6, float8_e4m3fn: 330, int8: 661}
  gb_per_s: 1008
  cache_mib: 72
  unconfirmed: [tflops, gb_per_s]
  arch: sm89
  processors: 128
  limits: *sm86
t4:
  names: ["* T4"]
  tflops: {float16: 65, float32: 8.1, int8: 130}
  gb_per_s: 320
  cache_mib: 4
  unconfirmed: [gb_per_s]
  arch: sm75
  processors: 40
  limits:
    compiler: cuda
    threads: 1024
    grid: [2147483647, 65535, 65535]
    shared_bytes: 65536
    source: cuda_occupancy.h of CUDA 13.0
v100:
  names: ["*V100-SXM2*"]
  tflops: {float16: 125, float32: 15.7}
  gb_per_s: 900
  cache_mib: 6
