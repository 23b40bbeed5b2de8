# @package _global_
# Evaluation in the Inception and TF-Slim models: a central crop, scaled to -1..1.
preprocess:
  - {type: decode, dct: accurate}
  - {type: crop, fraction: 0.875}
  - {type: resize, convention: tf1}
  - {type: scale, range: [-1, 1]}
