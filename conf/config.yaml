# The keys of the command line, with their defaults, come from runner/config/keys.py. `--help` describes them.
defaults:
  - shape_matrix_keys
  - _self_
  - override hydra/sweeper: matrix
  - override hydra/launcher: pool

hydra:
  job:
    name: shape-matrix
