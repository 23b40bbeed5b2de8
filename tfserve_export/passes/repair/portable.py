"""Make a graph mean today, on any machine, what it meant where it was written."""

import copy
from collections.abc import Iterator

from tensorflow.core.framework.function_pb2 import FunctionDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import demands_xla

_FAST_DCT_SINCE = 21  # a GraphDef version
_LOCAL_ATTRS = ("_output_shapes", "_input_shapes", "_XlaMustCompile", "_XlaCompile", "_kernel")


def state_dct_method(network: Network) -> Network:
    network = network.copy()
    # Version 0 says nothing: freezing tools drop the version, whichever TensorFlow they run on.
    unstated = [node for node in network.of_type("DecodeJpeg") if "dct_method" not in node.attr]
    if unstated and 0 < network.producer < _FAST_DCT_SINCE:
        for node in unstated:
            network.edit(node.name).attr["dct_method"].s = b"INTEGER_ACCURATE"
        network.repairs.append("Chose the accurate JPEG DCT, as TensorFlow before 1.0 did without saying so.")
    return network


def clear_local_attrs(network: Network) -> Network:
    """Remove device pins, recorded shapes and demands for XLA, in functions too."""
    network = network.copy()
    graphs = network, network.setup
    for graph in graphs:
        graph.nodes, graph.functions = copy.deepcopy(graph.nodes), copy.deepcopy(graph.functions)
    nodes = [node for graph in graphs for node in graph.with_bodies()]
    attr_maps = [node.attr for node in nodes]
    attr_maps += [attrs for graph in graphs for each in graph.functions.values() for attrs in _attr_maps(each)]
    pinned = sum(bool(node.device) for node in nodes)
    if pinned:
        network.repairs.append(f"Cleared the device pins of {counted(pinned, 'node')}.")
    if any("_output_shapes" in attrs for attrs in attr_maps):
        network.repairs.append("Dropped the recorded _output_shapes.")
    if any(map(demands_xla, attr_maps)):
        network.repairs.append("Dropped jit_compile, since servers start without XLA.")
    for node in nodes:
        node.device = ""
    for attrs in attr_maps:
        for name in _LOCAL_ATTRS:
            attrs.pop(name, None)
    return network


def _attr_maps(function: FunctionDef) -> Iterator[dict]:
    yield function.attr
    yield from (argument.attr for argument in function.arg_attr.values())
