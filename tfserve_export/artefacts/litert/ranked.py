"""Reach every class's score in a LiteRT file that answers only with the best. savedmodel/ranked.py says why."""

from collections.abc import Mapping
from typing import Any

from tfserve_export.artefacts.litert.flatbuffer import packed, unpacked
from tfserve_export.artefacts.savedmodel.ranked import Unranked
from tfserve_export.graph.tensorflow_internals import litert_schema

# By op, the input that holds the scores which it passes on.
_PASSED_ON = {"RESHAPE": 0, "QUANTIZE": 0, "DEQUANTIZE": 0, "LOGISTIC": 0, "SELECT": 1, "SELECT_V2": 1}


def with_all_scores(content: bytes, outputs: Mapping[str, str]) -> tuple[bytes, dict[str, Unranked]]:
    """The file with further outputs, and which of those each ranked output was taken from. `outputs` name tensors."""
    model = unpacked(content)
    graph, sources = model.subgraphs[0], {}
    by_name = {graph.tensors[index].name.decode(): index for index in graph.outputs}
    for alias, name in outputs.items():
        found = _source(model, by_name[name])
        if found:
            index, needs_sigmoid = found
            if index not in graph.outputs:
                graph.tensors[index].name = f"all scores {index}".encode()
                graph.outputs = [*graph.outputs, index]
            sources[alias] = Unranked(graph.tensors[index].name.decode(), needs_sigmoid)
    return packed(model, len(content)), sources


def _source(model: Any, tensor: int) -> tuple[int, bool] | None:
    """The tensor with all the scores, and whether a sigmoid follows. None unless `tensor` holds ranked scores."""
    schema, graph = litert_schema(), model.subgraphs[0]
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    makers = {output: op for op in graph.operators for output in op.outputs}

    def kind(tensor: int) -> str | None:
        return names[model.operatorCodes[makers[tensor].opcodeIndex].builtinCode] if tensor in makers else None

    if graph.tensors[tensor].type != schema.TensorType.FLOAT32:
        return None
    needs_sigmoid = False
    while kind(tensor) in _PASSED_ON:
        needs_sigmoid |= kind(tensor) == "LOGISTIC"
        tensor = makers[tensor].inputs[_PASSED_ON[str(kind(tensor))]]
    is_gathered_by_rank = kind(tensor) == "GATHER" and kind(makers[tensor].inputs[1]) == "TOPK_V2"
    return (makers[tensor].inputs[0], needs_sigmoid) if kind(tensor) == "TOPK_V2" or is_gathered_by_rank else None
