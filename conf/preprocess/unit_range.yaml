# @package _global_
# tf.image.resize, then pixels divided by 255: the usual Keras pipeline.
preprocess:
  - {type: resize, convention: half_pixel}
  - {type: scale, range: [0, 1]}
