# Requests carry the model's own input tensors.
kind: tensor
