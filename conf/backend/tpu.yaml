_target_: backends.tpu.backend.TpuBackend
like: jax  # for the faults, the workloads and the kernels
