_target_: tests.benchmarks.triton_libraries.TimedCpu
like: cpu
