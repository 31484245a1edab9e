_target_: hydra_plugins.shape_matrix.MatrixSweeper
params: null
