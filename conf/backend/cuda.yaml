_target_: backends.cuda.backend.CudaBackend
faults: backends.cuda.faults
visible_devices: CUDA_VISIBLE_DEVICES
