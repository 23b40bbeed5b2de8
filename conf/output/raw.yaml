# The model's own outputs. With labels, the best classes and their scores too.
kind: raw
_target_: tfserve_export.config.heads.RawSettings
