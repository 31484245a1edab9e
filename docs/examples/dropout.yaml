reference: my_dropout.py:reference
random: seed
dtype: bfloat16
p: 0.25
inputs:
  x: [16, 200]
