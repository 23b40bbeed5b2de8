"""Hold a LiteRT file's tables against the network's. Examples read only a few rows of each, and all other weights."""

import numpy as np

from tfserve_export.graph.network import Network, resource_name
from tfserve_export.graph.nodes import node_name
from tfserve_export.graph.tensorflow_internals import litert_schema

_LOOKUPS = "Gather", "GatherV2", "GatherNd", "ResourceGather"


def wrongly_stored(network: Network, content: bytes) -> list[str]:
    """The names of the tables of numbers that requests look up, and that no buffer of the file holds exactly."""
    model = litert_schema().Model.GetRootAs(content)
    buffers = [each.DataAsNumpy() for each in map(model.Buffers, range(model.BuffersLength())) if each.DataLength()]

    def is_held(table: np.ndarray) -> bool:
        octets = table.ravel().view(np.uint8)
        return any(np.array_equal(each, octets) for each in buffers)

    return [name for name, table in _tables(network).items() if not is_held(table)]


def _tables(network: Network) -> dict[str, np.ndarray]:
    # What follows from shapes alone, as a position does, the converter may look up beforehand.
    by_request = network.descendants(
        (port.tensor for port in network.inputs.values()), controls=False, stop_at=("Shape", "Size")
    )
    tables = {}
    for node in network.of_type(*_LOOKUPS):
        source = network[network.origin(node.input[0])]
        table = network.weights.get(resource_name(source)) if source.op == "VarHandleOp" else network.value(source.name)
        if table is not None and table.dtype.kind == "f" and table.size > 1 and node_name(node.input[1]) in by_request:
            tables[source.name] = table
    return tables
