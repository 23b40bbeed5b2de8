# @package _global_
# A cross-encoder, such as ms-marco-MiniLM-L6-v2: a query in `text` and a passage in `text_pair`, their logit out.
# The folder is what save_pretrained wrote for the model, with saved_model=True, and for its tokeniser.
#
#   tfserve-export +recipe=reranker source=reranker
defaults:
  - override /input: text

input:
  pair: true
