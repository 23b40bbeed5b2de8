"""The files that people write: labels, samples and requests. Nothing here imports TensorFlow."""
