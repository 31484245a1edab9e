_target_: backends.rocm.backend.RocmBackend
like: cuda  # for the kernels
faults: backends.rocm.faults
visible_devices: HIP_VISIBLE_DEVICES
