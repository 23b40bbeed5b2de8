"""Loops that stand above the stages: the search for preprocessing, and tuning."""
