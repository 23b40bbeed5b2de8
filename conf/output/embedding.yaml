# One vector of length 1, pooled as output.pool says.
kind: embedding
_target_: tfserve_export.config.heads.EmbeddingSettings
