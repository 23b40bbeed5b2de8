"""Graphs as data: read, edit, screen and run them."""
