# A probability, and whether it is above output.threshold.
kind: binary
_target_: tfserve_export.config.heads.BinarySettings
