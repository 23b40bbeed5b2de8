"""A TensorFlow.js layers model, which is rebuilt in Keras 2 to compute as TensorFlow.js does."""
