"""The kinds of input. Their keys are in config/inputs.py."""

from tfserve_export.graph.network import Network
from tfserve_export.signature.inputs.base import Input, InputSettings
from tfserve_export.signature.inputs.own import GuardedInput


def make_input(settings: InputSettings, network: Network) -> Input | None:
    """What stands in front of the model. None where requests carry its own inputs."""
    if settings.given.target:
        return GuardedInput(settings, network)
    return settings.given.maker()(settings, network)
