# Shared by the ops that work on each row alone.
fields:
  rows: {hunt: count}
  width: {hunt: extent}
hunt:
  far: {rows: end}
