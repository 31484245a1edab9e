op: rms_norm
dtype: bf16
rows: 64
width: 1000
