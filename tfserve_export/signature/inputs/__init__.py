"""The kinds of input. Their keys are in config/inputs.py."""

from tfserve_export.graph.network import Network
from tfserve_export.signature.inputs.base import Input, InputSettings


def make_input(settings: InputSettings, network: Network) -> Input | None:
    """What stands in front of the model. None where requests carry its own inputs."""
    return settings.given.maker()(settings, network)
