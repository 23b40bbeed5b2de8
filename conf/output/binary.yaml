# A probability, and whether it is above output.threshold.
kind: binary
