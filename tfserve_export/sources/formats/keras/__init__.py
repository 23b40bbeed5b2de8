"""Keras files, opened as the release that wrote them would run them."""
