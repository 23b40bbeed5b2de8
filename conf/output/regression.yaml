# Numbers, times output.scale plus output.offset.
kind: regression
_target_: tfserve_export.config.heads.RegressionSettings
