"""The heads. Their keys are in config/heads.py."""

from tfserve_export.core.own_code import running
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs


def make_head(settings: HeadSettings, outputs: ModelOutputs) -> Head:
    if settings.output.target:
        with running(f"The head {settings.output.kind}"):
            return settings.output.maker()(settings, outputs)
    return settings.output.maker()(settings, outputs)
