"""What a model shows without being run: its likely inputs and outputs, and a first recipe for it."""
