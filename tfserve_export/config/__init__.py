"""From command-line arguments and YAML to a validated `Config`. Nothing here imports TensorFlow."""

COMMANDS = ("inspect", "init", "check", "predict", "serve", "bench", "deploy")  # any other argument is for an export
