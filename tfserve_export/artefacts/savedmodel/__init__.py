"""A SavedModel on disk: write one, load and call it as TensorFlow Serving does, and hold it to the server's rules."""
