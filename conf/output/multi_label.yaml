# A sigmoid score for each class, best first, and whether it is above output.threshold.
kind: multi_label
_target_: tfserve_export.config.heads.MultiLabelSettings
