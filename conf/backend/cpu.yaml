_target_: backends.cpu.backend.CpuBackend
faults: backends.cpu.faults
on_cores: true
