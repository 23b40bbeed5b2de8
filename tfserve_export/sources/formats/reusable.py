"""Give a signature to a SavedModel that has only a `__call__`, as TensorFlow Hub's reusable models do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedFunction
from tensorflow.core.protobuf.struct_pb2 import StructuredValue, TensorSpecProto

from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, PREDICT
from tfserve_export.graph.nodes import make_node
from tfserve_export.sources.source import Source

_CALL = "reusable_call"
_SCALARS = ("bool_value", "int64_value", "float64_value", "string_value")


@dataclass(frozen=True)
class _Trace:
    """One traced form of `__call__`."""

    name: str
    inputs: dict[str, TensorSpecProto]  # in the order of the function's arguments
    defaults: list[np.ndarray]  # for its further arguments


def with_call_as_signature(meta: MetaGraphDef, source: Source) -> MetaGraphDef | None:
    """The graph with `model(inputs)` as its default signature. None where the model cannot be called.

    `source` was read from `meta`, and tells which node holds which variable.
    """
    objects = meta.object_graph_def
    children = objects.nodes[0].children if objects.nodes else ()
    function = next((objects.nodes[each.node_id].function for each in children if each.local_name == "__call__"), None)
    if function is None or not function.concrete_functions:
        return None
    traces = list(_traces_with_defaults(meta, function))
    if len(traces) != 1:
        raise _needs_a_signature(source, f"its __call__ has {len(traces)} forms that take only the inputs")
    (trace,) = traces
    concrete = objects.concrete_functions[trace.name]
    captured = [_node_of(each, meta, source) for each in concrete.bound_inputs]
    outputs = list(_tensors(concrete.output_signature, "outputs"))
    return _with_call(meta, trace, captured, outputs)


def _traces_with_defaults(meta: MetaGraphDef, function: SavedFunction) -> Iterator[_Trace]:
    """Those that a call with the first argument alone may reach. That leaves `training` false."""
    spec = {each.key: each.value for each in function.function_spec.fullargspec.named_tuple_value.values}
    names = [each.string_value for each in _items(spec["args"])][int(function.function_spec.is_method) :]
    defaults = dict(zip(reversed(names), reversed(_items(spec["defaults"])), strict=False))
    defaults |= spec["kwonlydefaults"].dict_value.fields
    for name in function.concrete_functions:
        positional, by_keyword = _items(meta.object_graph_def.concrete_functions[name].canonicalized_input_signature)
        if not (names and _items(positional)):
            continue
        first, *rest = _items(positional)
        further = [*zip(names[1:], rest, strict=False), *sorted(by_keyword.dict_value.fields.items())]
        if all(key in defaults and _takes(argument, defaults[key]) for key, argument in further):
            fed = [_array(defaults[key], each) for key, each in further if each.HasField("tensor_spec_value")]
            yield _Trace(name, dict(_tensors(first, names[0])), fed)


def _takes(argument: StructuredValue, default: StructuredValue) -> bool:
    return default.WhichOneof("kind") in _SCALARS if argument.HasField("tensor_spec_value") else argument == default


def _array(default: StructuredValue, argument: StructuredValue) -> np.ndarray:
    value = getattr(default, str(default.WhichOneof("kind")))
    return np.array(value, tf.as_dtype(argument.tensor_spec_value.dtype).as_numpy_dtype)


def _items(value: StructuredValue) -> list[StructuredValue]:
    return [*value.list_value.values, *value.tuple_value.values]


def _tensors(value: StructuredValue, name: str) -> Iterator[tuple[str, TensorSpecProto]]:
    """With a name for each, in the order of tf.nest.flatten."""
    if value.HasField("tensor_spec_value"):
        yield name, value.tensor_spec_value
    fields = [(each.key, each.value) for each in value.named_tuple_value.values]
    numbered = [(f"{name}_{index}", each) for index, each in enumerate(_items(value))]
    for key, each in [*sorted(value.dict_value.fields.items()), *fields, *numbered]:
        yield from _tensors(each, key)


def _node_of(index: int, meta: MetaGraphDef, source: Source) -> str:
    """The node that stands for one of the objects that a function captured."""
    saved = meta.object_graph_def.nodes[index]
    if saved.HasField("constant"):
        return saved.constant.operation
    stored = source.store.objects[index : index + 1] if source.store else ()
    keys = {attribute.checkpoint_key for each in stored for attribute in each.attributes}
    nodes = [node for node, each in source.variables.saved_as.items() if each.name in keys]
    if not saved.HasField("variable") or len(nodes) != 1:
        raise _needs_a_signature(source, "its __call__ uses a table, a file or a variable that cannot be traced back")
    return nodes[0]


def _with_call(
    meta: MetaGraphDef, trace: _Trace, captured: list[str], outputs: list[tuple[str, TensorSpecProto]]
) -> MetaGraphDef | None:
    definition = next(each.signature for each in meta.graph_def.library.function if each.signature.name == trace.name)
    inputs = [
        make_node(f"{_CALL}/input_{index}", "Placeholder", dtype=tf.as_dtype(spec.dtype), shape=_shape(spec))
        for index, spec in enumerate(trace.inputs.values())
    ]
    defaults = [
        make_node(f"{_CALL}/default_{index}", "Const", dtype=tf.as_dtype(value.dtype), value=value)
        for index, value in enumerate(trace.defaults)
    ]
    arguments = [*(node.name for node in inputs + defaults), *captured]
    if len(arguments) != len(definition.input_arg) or len(dict(outputs)) != len(definition.output_arg):
        return None  # as with ragged or sparse ports
    types: dict[str, Any] = {
        key: AttrValue(list=AttrValue.ListValue(type=[each.type for each in side]))
        for key, side in (("Tin", definition.input_arg), ("Tout", definition.output_arg))
    }
    call = make_node(
        _CALL, "StatefulPartitionedCall", *arguments, f=AttrValue(func=NameAttrList(name=trace.name)), **types
    )
    signature = SignatureDef(method_name=PREDICT)
    for node, (alias, spec) in zip(inputs, trace.inputs.items(), strict=True):
        _describe(signature.inputs[alias], f"{node.name}:0", spec)
    for index, (alias, spec) in enumerate(outputs):
        _describe(signature.outputs[alias], f"{_CALL}:{index}", spec)
    edited = MetaGraphDef()
    edited.CopyFrom(meta)
    edited.graph_def.node.extend([*inputs, *defaults, call])
    edited.signature_def[DEFAULT_SIGNATURE].CopyFrom(signature)
    return edited


def _shape(spec: TensorSpecProto) -> tf.TensorShape:
    return tf.TensorShape(spec.shape)


def _describe(info: Any, tensor: str, spec: TensorSpecProto) -> None:
    info.name, info.dtype = tensor, spec.dtype
    info.tensor_shape.CopyFrom(spec.shape)


def _needs_a_signature(source: Source, why: str) -> InputError:
    return InputError(
        f"{source.location.path} states no signature, and {why}. Load it with tf.saved_model.load, and save it again "
        "with a tf.function that calls it as `signatures`."
    )
