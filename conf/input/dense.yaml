# Requests carry numeric features: one matrix, or one input per name in input.features.
kind: dense
_target_: tfserve_export.config.inputs.DenseSettings
