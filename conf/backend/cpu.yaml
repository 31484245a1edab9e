_target_: backends.cpu.backend.CpuBackend
on_cores: true
