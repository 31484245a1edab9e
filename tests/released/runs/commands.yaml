# The words that wrote each run, with release 0.1.0, in a copy of ../examples. The last line of half_finished is cut off.
timed: -m +case=gemm case.m=32,64 kernel=my_gemms.py:split_k baseline=my_gemms.py:whole_tiles perf.seconds=0.01
failed: -m +case=gemm case.m=64,100 kernel=my_gemms.py:whole_tiles task=accuracy
hunt: +case=gemm case.m=64 kernel=my_gemms.py:whole_tiles task=hunt hunt.seconds=300 hunt.failures=1
plan: +suite=smoke task=plan
half_finished: -m +case=gemm case.m=1,2,3,4 kernel=my_gemms.py:split_k task=accuracy
extension: --config-dir extension +case=rms_norm task=accuracy
