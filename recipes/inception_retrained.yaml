# @package _global_
# The frozen graph that retrain.py writes: JPEG bytes in, one probability per class out.
# With a label file, the reply also has the best classes and their scores.
#
#   tfserve-export +recipe=inception_retrained source=retrained_graph.pb labels.file=retrained_labels.txt
defaults:
  - override /input: jpeg

model:
  inputs: {image_bytes: "DecodeJpeg/contents:0"} # the graph decodes and resizes by itself
  outputs: {prediction: "final_result:0"}
