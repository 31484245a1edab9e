_target_: backends.jax.backend.JaxBackend
faults: backends.jax.faults
workloads: backends.jax.workloads
