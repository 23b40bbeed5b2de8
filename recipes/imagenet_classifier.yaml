# @package _global_
# An ImageNet classifier from torchvision or timm: image files in, the five best classes and their scores out.
#
#   tfserve-export +recipe=imagenet_classifier source=resnet18 labels.file=imagenet_classes.txt
#
# For a model of keras.applications, add preprocess=caffe, signed_range or none, as its documentation says.
defaults:
  - override /input: jpeg
  - override /output: top_k

input:
  image_size: 224

preprocess: # as torchvision evaluates: Pillow's decoder, the shorter side to 256, and the centre
  - {type: decode, dct: accurate}
  - {type: resize, size: 256, keep_aspect: cover, convention: half_pixel, antialias: true}
  - {type: crop}
  - {type: scale, range: [0, 1]}
  - {type: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
