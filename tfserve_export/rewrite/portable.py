"""Make a graph mean today, on any machine, what it meant where it was written."""

import numpy as np

from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, demands_xla
from tfserve_export.phrases import counted

_SCALAR_PLACEHOLDERS_SINCE = 22  # GraphDef versions
_FAST_DCT_SINCE = 21
_LOCAL_ATTRS = ("_output_shapes", "_input_shapes", "_XlaMustCompile", "_XlaCompile", "_kernel")
_RENAMED = {"PlaceholderV2": "Placeholder", "Inv": "Reciprocal"} | {
    f"Batch{op}": op
    for op in (
        *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", "Cholesky", "Svd", "SelfAdjointEigV2"),
        *(f"Matrix{op}" for op in ("Diag", "DiagPart", "SetDiag", "BandPart", "Determinant", "Inverse", "Solve")),
    )
}


def update_spelling(graph: Graph) -> None:
    """Say in today's words what an old graph says in its own."""
    for node in graph.of_type("Placeholder") if graph.producer < _SCALAR_PLACEHOLDERS_SINCE else ():
        if not attr(node, "shape").shape.dim:  # an empty shape meant "any"
            graph.edit(node.name).attr["shape"].shape.unknown_rank = True
    for node in graph.of_type(*_RENAMED):
        graph.edit(node.name).op = _RENAMED[node.op]
    for node in graph.of_type("TopK"):
        k = graph.add_const(f"{node.name}/k", np.array(attr(node, "k").i, np.int32))
        graph.put(node.name, "TopKV2", node.input[0], k, T=attr(node, "T"), sorted=attr(node, "sorted"))


def state_dct_method(network: Network) -> None:
    # Version 0 says nothing: freezing tools drop the version, whichever TensorFlow they run on.
    unstated = [node for node in network.of_type("DecodeJpeg") if "dct_method" not in node.attr]
    if unstated and 0 < network.producer < _FAST_DCT_SINCE:
        for node in unstated:
            network.edit(node.name).attr["dct_method"].s = b"INTEGER_ACCURATE"
        network.repairs.append("Chose the accurate JPEG DCT, as TensorFlow before 1.0 did without saying so.")


def clear_local_attrs(network: Network) -> None:
    """Drop device pins, recorded shapes and demands for XLA. This changes nodes in place, functions' too."""
    graphs = network, network.setup
    nodes = [node for graph in graphs for node in graph.with_bodies()]
    functions = [function for graph in graphs for function in graph.functions.values()]
    attr_maps = [each.attr for each in (*nodes, *functions, *(arg for f in functions for arg in f.arg_attr.values()))]
    if pinned := sum(bool(node.device) for node in nodes):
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
