_target_: backends.ascend.backend.AscendBackend
faults: backends.ascend.faults
torch_device: npu
visible_devices: ASCEND_RT_VISIBLE_DEVICES
