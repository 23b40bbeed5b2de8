# @package _global_
# A checkpoint of TensorFlow's CIFAR-10 tutorial: JPEG bytes in, the two best class names and their scores out.
#
#   tfserve-export +recipe=cifar10_jpeg source=~/cifar10_train
defaults:
  - override /input: jpeg
  - override /preprocess: cifar10
  - override /output: top_k

source: sample:cifar10

input:
  image_size: 24

model:
  variables: {kernel: "{name}/weights", bias: "{name}/biases"}
  layers:
    - {type: conv, name: conv1, filters: 64, kernel: 5, activation: relu}
    - {type: max_pool, size: 3, stride: 2, padding: same}
    - &norm {type: lrn, radius: 4, bias: 1.0, alpha: 1.1111111111e-4, beta: 0.75} # alpha is 0.001 / 9
    - {type: conv, name: conv2, filters: 64, kernel: 5, activation: relu}
    - *norm
    - {type: max_pool, size: 3, stride: 2, padding: same}
    - {type: flatten}
    - {type: dense, name: local3, units: 384, activation: relu}
    - {type: dense, name: local4, units: 192, activation: relu}
    - {type: dense, name: softmax_linear, units: 10}

output:
  k: 2

labels:
  names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
