"""Servers and their clients: the local preview, a running TensorFlow Serving, and Vertex AI."""
