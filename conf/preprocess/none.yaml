# @package _global_
preprocess: []
