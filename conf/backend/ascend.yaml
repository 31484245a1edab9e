_target_: backends.ascend.backend.AscendBackend
faults: backends.ascend.faults
visible_devices: ASCEND_RT_VISIBLE_DEVICES
