"""Sweeps: each job records its outcome, and the outcomes are ranked."""
