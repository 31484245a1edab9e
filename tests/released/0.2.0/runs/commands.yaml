# The words that wrote each run, with release 0.2.0, in a copy of ../examples.
own_reference: -m +case=norm.yaml kernel=my_norm.py:fused,my_norm.py:kernel baseline=default perf.seconds=0.01
backward: +case=softmax kernel=my_softmax.py:Softmax baseline=default grad=true perf.seconds=0.01
problem: +case=1_Linear_ReLU.py kernel=solution.py:ModelNew case.batch_size=4 perf.seconds=0.01
hunt: +case=gemm case.m=64 kernel=my_gemms.py:whole_tiles task=hunt hunt.seconds=300 hunt.failures=1
model: +suite=model +model=qwen3_0_6b task=plan peaks.chip=h100
