# Requests carry the model's own input tensors.
kind: tensor
_target_: tfserve_export.config.inputs.TensorSettings
