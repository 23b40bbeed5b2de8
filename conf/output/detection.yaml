# Boxes with their classes and scores, after non-maximum suppression.
kind: detection
_target_: tfserve_export.config.heads.DetectionSettings
