"""Platforms that host a version."""
