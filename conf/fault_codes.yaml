# The error codes of device runtimes, in words.
cuda:
  # After these, every later call in the process fails too.
  sticky:
    214: uncorrectable ECC error encountered
    700: an illegal memory access was encountered
    702: the launch timed out and was terminated
    710: device-side assert triggered
    714: hardware stack error
    715: an illegal instruction was encountered
    716: misaligned address
    717: operation not supported on global/shared address space
    718: invalid program counter
    719: unspecified launch failure
    721: tensor memory not completely freed
  # Some libraries give only the name, after cudaError, hipError or CUDA_ERROR_.
  sticky_names:
    214: EccUncorrectable
    700: IllegalAddress
    702: LaunchTimeout
    710: Assert
    714: HardwareStackError
    715: IllegalInstruction
    716: MisalignedAddress
    717: InvalidAddressSpace
    718: InvalidPc
    719: LaunchFailure
  # A library that imports may still lack what it needs to run.
  unavailable:
    Could not find nvcc: "The library builds its kernels with nvcc, which is missing: install the CUDA toolkit"
    on Hopper GPUs produces incorrect results: >-
      fla refuses this backward pass on Hopper with this Triton: install Triton 3.7.1 or later, or tilelang
  survivable:
    1: invalid argument
    9: invalid configuration argument
    209: no kernel image is available for execution on the device
    218: a PTX JIT compilation failed
    222: the provided PTX was compiled with an unsupported toolchain
    701: too many resources requested for launch
    720: too many blocks in cooperative launch
  core_dump_names:
    LANE_ILLEGAL_ADDRESS: a thread accessed an illegal address
    WARP_ILLEGAL_INSTRUCTION: a warp ran an illegal instruction
    WARP_OUT_OF_RANGE_ADDRESS: a warp accessed shared or local memory out of range
    WARP_MISALIGNED_ADDRESS: a warp accessed a misaligned address
    WARP_INVALID_ADDRESS_SPACE: a warp accessed the wrong address space
    WARP_INVALID_PC: a warp jumped to an invalid address
    DEVICE_ILLEGAL_ADDRESS: the device accessed an illegal address
    WARP_ASSERT: a device-side assertion failed
    WARP_ILLEGAL_ADDRESS: a warp accessed an illegal address
ascend:
  # After these the device may be unusable. CANN publishes no such list, so doubtful codes are included.
  sticky:
    507000: internal error of the runtime
    507010: the device's heartbeat was lost
    507011: model execution failed
    507013: DMA error
    507014: AI Core timeout
    507015: AI Core exception, such as an out-of-range address
    507016: AI Core trap
    507017: AI CPU timeout
    507018: AI CPU exception
    507033: device setup failed
    507034: vector core timeout
    507035: vector core exception
    507036: vector core trap
    507046: stream synchronisation timed out
    507053: device memory fault
    507054: multi-bit HBM ECC error
    507055: suspected device memory fault
    507056: link error
    507057: suspected remote error, which a local overrun can also cause
    507899: internal error of the driver, usually caused by an earlier fault
  out_of_memory:
    207001: out of memory
    207018: the device is out of memory
  survivable:
    107000: invalid parameter
    107001: invalid device id
    107002: no context
    161001: an operator argument is null
    161002: an operator argument is invalid
    207000: unsupported feature
    207004: no device
