about: The loss of each row, in float32.
reference: runner.ops.rowwise.cross_entropy:reference
make: runner.ops.rowwise.cross_entropy:make
fields:
  rows: {hunt: count}
  vocab: {hunt: extent}
  ignore_index: {type: int, default: -100}
  label_smoothing: {default: 0.0, values: [0.1]}
  softcap: {type: float, default: null, values: [3.0]}
arguments: {label_smoothing: label_smoothing, softcap: softcap}
inputs:
  logits: [rows, vocab]
  target: {shape: [rows], dtype: int64}
probes:
  some_ignored: {words: when every other target is ignore_index, argument: ignore_index}
  all_ignored: {words: when all targets are ignore_index, argument: ignore_index}
  ends: when the targets are the last class and the first
hunt:
  far: {rows: end}
example: {dtype: bfloat16, rows: 8, vocab: 300}
kernels:
  cpu, cuda, ascend: {torch: "backends.libraries.torch_fused:cross_entropy"}
  cpu, cuda: {liger: "backends.libraries.liger:cross_entropy"}
  ascend: {torch_npu: "backends.libraries.npu:cross_entropy"}
