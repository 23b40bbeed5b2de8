"""The heads. Their keys are in config/heads.py."""

from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs


def make_head(settings: HeadSettings, outputs: ModelOutputs) -> Head:
    return settings.output.maker()(settings, outputs)
