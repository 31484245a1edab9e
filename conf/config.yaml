# Every key of the command line, with its default. docs/cases.md describes them.
defaults:
  - _self_
  - override hydra/sweeper: matrix
  - override hydra/launcher: pool

case: null
suite: null
dtype: null
backend: cpu
kernel: default
baseline: null
options: {}
task: all
seed: 0
precision: []
skip_checks: []
interpret: false
sanitize: null

known: null
out: null
timeout: 600
workers: 1
strict: false

hydra:
  job:
    name: shape-matrix
