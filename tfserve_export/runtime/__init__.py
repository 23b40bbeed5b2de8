"""A SavedModel on disk, loaded and called as TensorFlow Serving does it."""
