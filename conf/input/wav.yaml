# Requests carry WAV files at input.sample_rate, which the graph decodes.
kind: wav
_target_: tfserve_export.config.inputs.WavSettings
