# A PNG with the class of every pixel.
kind: segmentation
_target_: tfserve_export.config.heads.SegmentationSettings
