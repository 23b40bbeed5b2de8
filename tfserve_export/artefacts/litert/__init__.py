"""A LiteRT file beside the SavedModel: convert a network to one, and run it as TensorFlow Serving does."""
