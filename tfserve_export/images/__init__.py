"""Image decoding and preprocessing, as graph ops."""
