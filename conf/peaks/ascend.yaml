# The cube units' rate, which is below the headline one. No bandwidth is confirmed: about 1.6 TB/s is quoted for a
# 910C die, and 1.1 TB/s has been measured on a 910B. A 910C is two dies, each a device of its own.
910b1: {names: ["*910B1"], tflops: {bfloat16: 373.9}, gb_per_s: 1600, cache_mib: 192, unconfirmed: [gb_per_s]}
910b2: {names: ["*910B2*"], tflops: {bfloat16: 353.9}, gb_per_s: 1600, cache_mib: 192, unconfirmed: [gb_per_s]}
910b3: {names: ["*910B3"], tflops: {bfloat16: 294.9}, gb_per_s: 1600, cache_mib: 192, unconfirmed: [gb_per_s]}
910b4: {names: ["*910B4*"], tflops: {bfloat16: 245.8}, gb_per_s: 1600, cache_mib: 168, unconfirmed: [gb_per_s]}
910c: {names: ["*910_93*"], tflops: {bfloat16: 353.9}, gb_per_s: 1600, cache_mib: 192, unconfirmed: [gb_per_s]}
