_target_: backends.ascend.backend.AscendBackend
faults: backends.ascend.faults
runtime: torch_npu  # `import torch` loads it for users, so their files count on it
torch_device: npu
visible_devices: ASCEND_RT_VISIBLE_DEVICES
