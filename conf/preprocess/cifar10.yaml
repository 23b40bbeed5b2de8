# @package _global_
# Evaluation in TensorFlow's CIFAR-10 tutorial.
preprocess:
  - {type: decode, dct: accurate} # as TensorFlow 0.12 did
  - {type: resize, size: 32, convention: half_pixel} # leaves a 32x32 file untouched
  - {type: crop}
  - {type: standardize}
