"""Give the ragged and sparse ports of a signature a dense form, since no server feeds or fetches any other."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo
from tensorflow.core.protobuf.struct_pb2 import StructuredValue, TypeSpecProto

from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.tensors import LENGTHS, Shape, Spec
from tfserve_export.graph.build import splice_several
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import as_shape, canonical

_KINDS = {TypeSpecProto.RAGGED_TENSOR_SPEC: "ragged", TypeSpecProto.SPARSE_TENSOR_SPEC: "sparse"}
_PARTS = {"ragged": 2, "sparse": 3}  # values and row splits; indices, values and shape
_LOOKUP = re.compile(r"SparseSegment\w+|Unique|ResourceGather|LookupTableFind(V2)?|OneHot|SparseBincount")


@dataclass(frozen=True)
class Composite:
    kind: str
    shape: Shape | None  # as a dense tensor
    parts: list[str]


@dataclass
class DensePorts:
    """One signature, once its composite ports have been given dense ones in `graph`."""

    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    uneven: set[str] = field(default_factory=set)  # the tensors whose size depends on the row
    findings: list[Finding] = field(default_factory=list)
    obstacle: InputError | None = None  # an input that has no dense form


def add_dense_ports(graph: Graph, meta: MetaGraphDef, signature: SignatureDef) -> DensePorts:
    ports = DensePorts()
    for alias, port in _inputs(signature.inputs, meta).items():
        if isinstance(port, str):
            ports.inputs[alias] = port
        elif (
            len(port.parts) == _PARTS.get(port.kind)
            and len(port.shape or ()) >= 2
            and None not in (port.shape or ())[2:]
        ):
            _add_input(graph, alias, port, ports)
        else:
            ports.obstacle = InputError(
                f"The input {alias} is a {port.kind} tensor that padded rows and their lengths cannot describe. "
                "Cut the graph after it with model.inputs, or save the model with dense inputs."
            )
    for alias, info in sorted(signature.outputs.items()):
        port = _port(info)
        if isinstance(port, str):
            ports.outputs[alias] = port
        elif len(port.parts) == _PARTS.get(port.kind):
            ports.outputs[alias] = _padded_output(graph, alias, port)
            ports.uneven.add(ports.outputs[alias])
        else:
            message = (
                f"The output {alias} is left out: it is a {port.kind} tensor that one list of lengths cannot describe."
            )
            ports.findings.append(
                warning("signature.output-left-out", message, "Save the model with that output made dense.")
            )
    return ports


def taken_padded(kind: str, alias: str) -> Finding:
    return warning(
        "signature.padded-input",
        f"The {kind} input {alias} is taken as padded rows, with {alias}{LENGTHS}.",
        "Send it so.",
    )


def _port(info: TensorInfo) -> str | Composite:
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        parts = [sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name]
        return Composite("sparse", as_shape(info.tensor_shape), list(map(canonical, parts)))
    if info.HasField("composite_tensor"):
        spec, parts = (
            info.composite_tensor.type_spec,
            [canonical(each.name) for each in info.composite_tensor.components],
        )
        return Composite(_KINDS.get(spec.type_spec_class, "composite"), _dense_shape(spec), parts)
    return canonical(info.name)


def _inputs(infos: Mapping[str, TensorInfo], meta: MetaGraphDef) -> dict[str, str | Composite]:
    """TensorFlow 2 lists the parts of a composite input x as x, x_1 and x_2. Only its functions say what they were."""
    ports = {alias: _port(infos[alias]) for alias in sorted(infos)}
    signatures = (each.canonicalized_input_signature for each in meta.object_graph_def.concrete_functions.values())
    specs = [spec for signature in signatures for spec in _composite_specs(signature)]
    for alias in list(ports):
        if alias not in ports:  # it was a part of an earlier input
            continue
        for spec in specs:
            kind, shape, state = _KINDS[spec.type_spec_class], _dense_shape(spec), spec.type_state.tuple_value.values
            count = 3 if kind == "sparse" else 1 + state[2].int64_value
            names = [alias, *(f"{alias}_{index}" for index in range(1, count))]
            if all(name in ports for name in names) and _fits(
                kind, state[1].tensor_dtype_value, [infos[name] for name in names]
            ):
                parts = [canonical(infos[name].name) for name in names]
                ports = {name: port for name, port in ports.items() if name not in names[1:]}
                ports[alias] = Composite(kind, shape, parts)
                break
    return ports


def _fits(kind: str, dtype: int, parts: list[TensorInfo]) -> bool:
    values, bookkeeping = (parts[1], parts[::2]) if kind == "sparse" else (parts[0], parts[1:])
    ranks = [len(each.tensor_shape.dim) for each in bookkeeping]
    are_indices = all(tf.as_dtype(each.dtype).is_integer for each in bookkeeping)
    return values.dtype == dtype and are_indices and ranks == ([2, 1] if kind == "sparse" else [1] * len(ranks))


def _composite_specs(value: StructuredValue) -> Iterator[TypeSpecProto]:
    if value.type_spec_value.type_spec_class in _KINDS:
        yield value.type_spec_value
    for inner in (*value.tuple_value.values, *value.list_value.values, *value.dict_value.fields.values()):
        yield from _composite_specs(inner)


def _dense_shape(spec: TypeSpecProto) -> Shape | None:
    state = spec.type_state.tuple_value.values
    return as_shape(state[0].tensor_shape_value) if state else None


def _add_input(graph: Graph, alias: str, port: Composite, ports: DensePorts) -> None:
    """Sparse numbers in columns of their own are sent as a matrix. Anything else is a list, sent with its length."""
    assert port.shape
    dtype = graph.dtype(port.parts[1] if port.kind == "sparse" else port.parts[0])
    holds_counts = dtype != tf.string and port.shape[1] is not None and not _looks_up_ids(graph)
    is_matrix = port.kind == "sparse" and (dtype.is_floating or holds_counts)
    specs = {alias: Spec(dtype.name, (None, *port.shape[1:]))}
    specs |= {} if is_matrix else {alias + LENGTHS: Spec("int32", (None,))}
    for name, spec in specs.items():
        shape = tf.TensorShape(spec.shape)
        ports.inputs[name] = graph.add(f"dense/{name}", "Placeholder", dtype=tf.as_dtype(spec.dtype), shape=shape)

    def parts(dense: tf.Tensor, lengths: tf.Tensor | None = None) -> list[tf.Tensor]:
        if lengths is None:
            sparse = tf.sparse.from_dense(dense)
        else:
            ragged = tf.RaggedTensor.from_tensor(dense, tf.cast(lengths, tf.int64))
            if port.kind == "ragged":
                return [ragged.values, tf.cast(ragged.row_splits, graph.dtype(port.parts[1]))]
            sparse = ragged.to_sparse()
        return [sparse.indices, sparse.values, sparse.dense_shape]

    fed = {ports.inputs[name]: spec for name, spec in specs.items()}
    for part, made in zip(port.parts, splice_several(graph, f"dense/{alias}/parts", fed, parts), strict=True):
        graph.put_identity(part, made)
    as_matrix = ok("signature", f"the sparse input {alias} is taken as a dense matrix, whose zeros are left out")
    ports.findings.append(as_matrix if is_matrix else taken_padded(port.kind, alias))


def _looks_up_ids(graph: Graph) -> bool:
    """Then integers may be ids, of which a matrix could not hold 0. Padded rows can hold both ids and counts."""
    return any(_LOOKUP.fullmatch(node.op) for node in graph.with_bodies())


def _padded_output(graph: Graph, alias: str, port: Composite) -> str:
    def dense(*parts: tf.Tensor) -> list[tf.Tensor]:
        if port.kind == "ragged":
            return [tf.RaggedTensor.from_row_splits(*parts, validate=False).to_tensor()]
        return [tf.sparse.to_dense(tf.sparse.reorder(tf.SparseTensor(*parts)))]

    shapes = (
        [port.shape and (None, *port.shape[2:]), (None,)] if port.kind == "ragged" else [(None, None), (None,), (None,)]
    )
    specs = {part: Spec(graph.dtype(part).name, shape) for part, shape in zip(port.parts, shapes, strict=True)}
    return splice_several(graph, f"dense/{alias}", specs, dense)[0]
