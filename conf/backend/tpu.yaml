_target_: backends.tpu.backend.TpuBackend
exclusive: true
like: jax  # for the faults, the workloads and the kernels
