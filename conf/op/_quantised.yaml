# Shared by the ops of FP8, INT8 and FP4 tensors. Each has a scale for the whole tensor, each row, or each block of a row.
fields:
  format: {type: [fp8, fp8_fnuz, int8, nvfp4, mxfp4], default: fp8, convention: true}
  granularity: {type: [tensor, token, block], default: token, convention: true}
  group_size: {default: 128}
derived:
  is_fp4: format in ['nvfp4', 'mxfp4']
  block: 16 if format == 'nvfp4' else 32 if format == 'mxfp4' else group_size if granularity == 'block' else 0
  codes: >-
    'uint8' if is_fp4 else 'int8' if format == 'int8' else 'float8_e4m3fn' if format == 'fp8' else 'float8_e4m3fnuz'
