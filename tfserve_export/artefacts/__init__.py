"""The files of a version: each format that a server loads, and the manifest."""
