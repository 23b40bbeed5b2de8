"""A model's own mask, which tells a head that pools over steps which of them are padding."""

import re
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.config.heads import HeadSection
from tfserve_export.core.tensors import OWN_MASK
from tfserve_export.graph.analysis.updates import value_sources
from tfserve_export.graph.graph import PASS_THROUGH, Graph
from tfserve_export.graph.nodes import node_name
from tfserve_export.sources.source import Source

_SAME_IDS = PASS_THROUGH | {"Cast"}
# After one of these, a step need no longer be the token that it was.
_MOVES_STEPS = re.compile(r"\w*Conv\dD\w*|\w*Conv2d\w*|(Max|Avg)Pool\w*|Roll|Reverse(V2|Sequence)?")


def masks_for_heads(
    source: Source, inputs: Mapping[str, str], outputs: Mapping[str, str], output: HeadSection
) -> dict[str, str]:
    """The further outputs that the heads need, by alias. Where the model keeps no mask, the head asks."""
    graph, fed = source.graph, set(map(node_name, inputs.values()))
    masks = {}
    for alias in _averaged(graph, outputs, output):
        tensor = outputs[alias]
        mask = source.layers.masks.get(tensor) if source.layers.calls else _mask_in_graph(graph, tensor)
        if mask and all(graph[name].op != "Placeholder" for name in graph.ancestors([mask], fed) - fed):
            masks[alias + OWN_MASK] = mask
    return masks


def _averaged(graph: Graph, outputs: Mapping[str, str], output: HeadSection) -> list[str]:
    """The outputs that a head may take the mean of."""
    aliases = []
    for of, head in output.by_output():
        if head.needs_own_mask:
            floats = [alias for alias, tensor in outputs.items() if graph.dtype(tensor).is_floating]
            aliases += [alias for alias in floats if alias == of or (of is None and len(floats) == 1)]
    return aliases


def _mask_in_graph(graph: Graph, tensor: str) -> str | None:
    """An Embedding with mask_zero compares its ids with 0, and that op is saved even where nothing reads it."""
    sources = value_sources(graph, [tensor])
    comparisons = (node for node in graph.of_type("NotEqual") if _is_zero(graph, node.input[1]))
    by_ids = {graph.origin(node.input[0], _SAME_IDS): f"{node.name}:0" for node in comparisons}
    lookups = [node for node in graph.of_type("ResourceGather", "GatherV2") if node.name in sources]
    masked = {node.name: by_ids[_ids(graph, node)] for node in lookups if _ids(graph, node) in by_ids}
    between = graph.descendants(masked, controls=False) & sources
    if len(set(masked.values())) != 1 or any(_MOVES_STEPS.fullmatch(graph[name].op) for name in between):
        return None
    return next(iter(masked.values()))


def _ids(graph: Graph, lookup: NodeDef) -> str:
    ids = graph.origin(lookup.input[1], _SAME_IDS)
    if graph[ids].op == "SelectV2":  # Keras 3 counts negative ids from the end of the table
        return graph.origin(graph[ids].input[2], _SAME_IDS)
    return ids


def _is_zero(graph: Graph, tensor: str) -> bool:
    value = graph.value(graph.origin(tensor, _SAME_IDS))
    return value is not None and value.size == 1 and value.item() == 0
