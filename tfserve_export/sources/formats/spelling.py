"""Say in today's words what an old graph says in its own."""

import numpy as np

from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import attr

_SCALAR_PLACEHOLDERS_SINCE = 22  # GraphDef versions
_RENAMED = {"PlaceholderV2": "Placeholder", "Inv": "Reciprocal"} | {
    f"Batch{op}": op
    for op in (
        *("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", "Cholesky", "Svd", "SelfAdjointEigV2"),
        *(f"Matrix{op}" for op in ("Diag", "DiagPart", "SetDiag", "BandPart", "Determinant", "Inverse", "Solve")),
    )
}


def respelled(graph: Graph) -> Graph:
    graph = graph.copy()
    if graph.producer < _SCALAR_PLACEHOLDERS_SINCE:
        for node in graph.of_type("Placeholder"):
            if not attr(node, "shape").shape.dim:  # an empty shape meant "any"
                graph.edit(node.name).attr["shape"].shape.unknown_rank = True
    for node in graph.of_type(*_RENAMED):
        graph.edit(node.name).op = _RENAMED[node.op]
    for node in graph.of_type("TopK"):
        k = graph.add_const(f"{node.name}/k", np.array(attr(node, "k").i, np.int32))
        graph.put(node.name, "TopKV2", node.input[0], k, T=attr(node, "T"), sorted=attr(node, "sorted"))
    return graph
