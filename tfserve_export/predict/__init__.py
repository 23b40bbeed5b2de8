"""Scoring files of any size: read in chunks, answer here or on Ray, write in order."""
