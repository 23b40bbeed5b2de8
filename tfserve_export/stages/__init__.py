"""The stages that take one signature from a loaded source to files on disk. `pipeline.py` calls them in turn."""
