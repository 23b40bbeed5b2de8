# The output.k best classes and their scores.
kind: top_k
_target_: tfserve_export.config.heads.TopKSettings
