_target_: backends.jax.backend.JaxBackend
faults: backends.jax.faults
workloads: runner.benchmarks.jaxbench.workloads
exclusive_with: libtpu  # where this is installed, JAX takes the TPU, which only one process can hold
plan_environment: {JAX_PLATFORMS: cpu}
faulty_kernels: backends.jax.faulty_kernels
