# @package _global_
# A small binary classifier whose variables were never named, with an int64 key passed through.
#
#   tfserve-export +recipe=dense_binary source=~/my_model target=vertex
defaults:
  - override /input: dense
  - override /output: binary

source: sample:wine

input:
  features: 13

model:
  layers:
    - {type: dense, units: 20, activation: tanh, variables: {kernel: Variable, bias: Variable_1}}
    - {type: dense, units: 20, activation: tanh, variables: {kernel: Variable_2, bias: Variable_3}}
    - {type: dense, units: 1, variables: {kernel: Variable_4, bias: Variable_5}}

output:
  threshold: 0.5

signature:
  keys: {key: int64}
