# @package _global_
# A text classifier from Hugging Face's transformers: text in, the best class and its probability out.
# The folder is what save_pretrained wrote for the model, with saved_model=True, and for its tokeniser.
#
#   tfserve-export +recipe=text_classifier source=sentiment
defaults:
  - override /input: text
  - override /output: top_k

output:
  k: 1
