# Every key of the command line, with its default. The manual in docs/ describes them.
defaults:
  - _self_
  - override hydra/sweeper: matrix
  - override hydra/launcher: pool

case: null
suite: null
model: null
tp: null
ep: null
ignore_columns: []
dtype: null
backend: cpu
kernel: default
kernel_op: null  # the ops that kernel= is for; other cases get the baseline, or the default kernel
baseline: null
min_speedup: null
options: {}
task: all
seed: 0
grad: false
precision: []
skip_checks: []
tolerate: null
fail_fast: false
clobbers: []
fit: null
interpret: false
sanitize: null
hunt:
  seconds: 60
  failures: 5
  fix: []
  min: {}
  max: {}
perf:
  cache: null
  graph: false
  seconds: null
  timer: null

known: null
out: null
timeout: null
workers: null
strict: false
devices: null
resume: false
retry: []
shard: null
batches: null
max_jobs: 1000000
peaks:
  chip: null
  tflops: null
  gb_per_s: null

hydra:
  job:
    name: shape-matrix
