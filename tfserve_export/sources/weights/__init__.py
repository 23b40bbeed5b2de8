"""Saved weights: finding checkpoints, reading them, and giving each variable of a graph its value."""
