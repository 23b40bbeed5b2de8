"""What the source is: its batch axis, its ranges, the examples, and its answers to them."""
