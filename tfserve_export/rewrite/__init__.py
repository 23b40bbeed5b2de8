"""Small graph-to-graph passes. Each edits a network in place and notes what it did."""
