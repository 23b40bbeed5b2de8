# The output.k best classes and their scores.
kind: top_k
