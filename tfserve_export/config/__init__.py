"""From command-line arguments and YAML to a validated `Config`. Nothing here imports TensorFlow."""
