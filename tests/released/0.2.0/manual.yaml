# The commands in each page of the manual that need no accelerator, cluster or other project, with the last line that it showed.
README.md:
- words: +case=paged_decode
  summary: '1 job: 1 pass'
- words: +case=norm.yaml kernel=my_norm.py:kernel
  summary: '1 job: 1 fail'
- words: -m +case=gemm case.m=64,128 kernel=my_gemms.py:split_k baseline=default
- words: +case=paged_decode kernel=my_kernels.py:paged task=hunt hunt.seconds=20
- words: +case=qwen3_b256 backend=ascend
- words: -m +case=qwen3_b256 case.batch=1,16 dtype=bf16,fp16 backend=cpu,cuda
- words: +suite=model +model=qwen3_8b tp=2 task=plan peaks.chip=h100
- words: list
backward.md:
- words: +case=softmax kernel=my_softmax.py:Softmax grad=true
  summary: '1 job: 1 fail'
cases.md:
- words: -m +case=attention 'case.kv_len=range(127,130)' case.causal=true,false task=accuracy
clusters.md:
- words: -m +case=gemm 'case.m=range(1,9)' task=accuracy out=night
- words: -m +case=gemm 'case.m=range(1,17)' task=accuracy out=night resume=true
- words: +suite=smoke task=accuracy shard=1/2 out=part1
- words: +suite=smoke task=accuracy shard=2/2 out=part2
- words: report part1 part2 --format junit
extending.md:
- words: --config-dir ops +case=swiglu
- words: --config-dir extension +case=rms_norm backend=single_thread
hunt.md:
- words: +case=paged_decode kernel=my_kernels.py:paged task=hunt hunt.seconds=60
jax.md:
- words: +suite=jaxbench backend=tpu kernel=pallas task=plan
kernels.md:
- words: +case=paged_decode kernel=my_kernels.py:paged baseline=default
models.md:
- words: +suite=model +model=qwen3_8b tp=2 task=plan peaks.chip=h100
- words: +case=qwen3_b256 +model=qwen3_8b tp=4 task=plan
ops.md:
- words: list ops rope
- words: +case=rms_norm case.width=4096 kernel=torch
problems.md:
- words: +case=1_Linear_ReLU.py kernel=solution.py:ModelNew case.batch_size=4
references.md:
- words: -m +case=norm.yaml case.width=1000,1001 kernel=my_norm.py:fused baseline=default
reports.md:
- words: -m +case=gemm case.m=16,100 kernel=default,my_gemms.py:split_k out=old
- words: -m +case=gemm case.m=16,100 kernel=default,my_gemms.py:split_k out=new
- words: report old new --rows m,kernel --columns run --metric tflops --where 'm>=16'
- words: report new -o page.html
- words: report new --best -o dispatch.json
- words: compare old new
suites.md:
- words: +suite=nightly.yaml task=accuracy
- words: +suite=shapes.csv task=accuracy
timing.md:
- words: -m +case=gemm case.m=16,256 kernel=my_gemms.py:split_k options.tile=32,256 baseline=default
