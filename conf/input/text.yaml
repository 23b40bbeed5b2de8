# Requests carry raw text, which the graph tokenises with the WordPiece vocabulary input.vocab.
kind: text
_target_: tfserve_export.config.inputs.TextSettings
