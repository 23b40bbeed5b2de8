# Requests carry encoded images, which the graph decodes and preprocesses.
kind: jpeg
_target_: tfserve_export.config.inputs.JpegSettings
