# @package _global_
# A tagger of named entities, such as bert-base-NER: text in, each entity's class, score, start and end out.
# The folder is what save_pretrained wrote for the model, with saved_model=True, and for its tokeniser.
#
#   tfserve-export +recipe=tagger source=tagger
defaults:
  - override /input: text
  - override /output: tagging
