# The entities in a text, with their places in it.
kind: tagging
_target_: tfserve_export.config.heads.TaggingSettings
