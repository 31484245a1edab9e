# Dense rates, without sparsity. None was checked against a data sheet. An MI250X is two devices, each with half.
# The second pattern is for a runtime that calls every chip "AMD Radeon Graphics".
mi355x:
  names: ["*MI355X*", "*(gfx950, 256 CUs, *"]
  tflops: {bfloat16: 2500, float32: 157.3, float8_e4m3fn: 5000, int8: 5000, float4: 10000}
  gb_per_s: 8000
  cache_mib: 256
  unconfirmed: &both [tflops, gb_per_s]
  arch: gfx950
  processors: 256
  limits:
    compiler: hip
    threads: 1024
    grid_threads: 4294967295
    shared_bytes: 163840
    source: ROCm's "AMD GPU specifications" for the LDS; rocminfo for the threads and the grid
mi325x:
  names: ["*MI325X*", "*(gfx942, 304 CUs, 256 GiB)"]
  tflops: &cdna3 {bfloat16: 1307, tf32: 654, float32: 163.4, float8_e4m3fn: 2615, int8: 2615}
  gb_per_s: 6000
  cache_mib: 256
  unconfirmed: *both
  arch: gfx942
  processors: 304
  limits: &lds_64k
    compiler: hip
    threads: 1024
    grid_threads: 4294967295
    shared_bytes: 65536
    source: ROCm's "AMD GPU specifications" for the LDS; rocminfo for the threads and the grid
mi300x:
  names: ["*MI300X*", "*(gfx942, 304 CUs, 192 GiB)"]
  tflops: *cdna3
  gb_per_s: 5300
  cache_mib: 256
  unconfirmed: *both
  arch: gfx942
  processors: 304
  limits: *lds_64k
mi250x:
  names: ["*MI250X*", "*(gfx90a, 110 CUs, *"]
  tflops: {bfloat16: 191.5, float32: 47.9}
  gb_per_s: 1638
  cache_mib: 8
  unconfirmed: *both
  arch: gfx90a
  processors: 110
  limits: *lds_64k
