"""TensorFlow Serving's Predict, Classify and Regress calls, on its own messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest, ClassificationResponse
from tensorflow_serving.apis.input_pb2 import Input
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.regression_pb2 import RegressionRequest, RegressionResponse

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, Signature, row_count
from tfserve_export.data.codec import RequestError

MAX_TENSOR_VALUES = 500_000_000  # a TensorProto of a few bytes can claim any shape


def predict(model: LoadedArtefact, request: PredictRequest) -> PredictResponse:
    key = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if key not in model.signatures:
        raise RequestError(f'Serving signature key "{key}" not found.', "FAILED_PRECONDITION")
    signature, wanted = model.signatures[key], list(request.output_filter)
    if set(request.inputs) != set(signature.inputs):
        raise RequestError(
            "input size does not match signature: "
            f"got {listing(sorted(request.inputs))}, but expected {listing(signature.inputs)}"
        )
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(signature.outputs):
        raise RequestError(f"output_filter must name distinct outputs among {listing(signature.outputs)}")
    feeds = {}
    for alias, tensor in request.inputs.items():
        if tensor.dtype != tf.as_dtype(signature.inputs[alias].dtype).as_datatype_enum:
            raise RequestError(f"Expects {alias} to be {signature.inputs[alias].dtype}")
        feeds[alias] = to_array(alias, tensor)
    outputs = {alias: _typed_proto(values) for alias, values in model.run(feeds, key, wanted).items()}
    return PredictResponse(model_spec={"signature_name": key}, outputs=outputs)


def classify(model: LoadedArtefact, request: ClassificationRequest) -> ClassificationResponse:
    key, signature = _example_signature(model, request.model_spec.signature_name)
    if not signature.outputs.keys() & {"classes", "scores"} or len(signature.outputs) > 2:
        raise RequestError("Expected classification signature outputs to contain at least one of classes or scores")
    examples = _serialized(request.input)
    outputs = model.run({"inputs": examples}, key, sorted(signature.outputs.keys() & {"classes", "scores"}))
    shape = next(iter(outputs.values())).shape
    for alias, values in outputs.items():
        dtype = np.dtype(object if alias == "classes" else np.float32)
        if values.ndim != 2 or len(values) != len(examples) or values.dtype != dtype or values.shape != shape:
            raise RequestError(
                f"Expected {alias} to be [batch_size num_classes], as strings for classes and floats for scores, "
                f"but got {shape_text(values.shape)}"
            )
    labels, scores = outputs.get("classes", np.full(shape, b"", object)), outputs.get("scores", np.zeros(shape))
    reply = ClassificationResponse(model_spec={"signature_name": key})
    for row in zip(labels, scores, strict=True):
        classes = reply.result.classifications.add().classes
        for label, score in zip(*row, strict=True):
            classes.add(label=label.decode(errors="replace"), score=score)
    return reply


def regress(model: LoadedArtefact, request: RegressionRequest) -> RegressionResponse:
    key, signature = _example_signature(model, request.model_spec.signature_name)
    if len(signature.outputs) != 1:
        raise RequestError("Expected one output Tensor.")
    if "outputs" not in signature.outputs:
        raise RequestError("No regression outputs found in SignatureDef", "FAILED_PRECONDITION")
    examples = _serialized(request.input)
    values = model.run({"inputs": examples}, key)["outputs"]
    if values.dtype != np.float32 or values.shape not in ((len(examples),), (len(examples), 1)):
        raise RequestError(
            "Expected output Tensor to be float [batch_size] or [batch_size, 1], "
            f"but got {values.dtype} {shape_text(values.shape)}"
        )
    regressions = [{"value": value} for value in values.flat]
    return RegressionResponse(model_spec={"signature_name": key}, result={"regressions": regressions})


def to_array(alias: str, tensor: TensorProto) -> np.ndarray:
    try:
        if (tf.TensorShape(tensor.tensor_shape).num_elements() or 0) > MAX_TENSOR_VALUES:
            raise ValueError(f"more than {MAX_TENSOR_VALUES:,} values")
        return tf.make_ndarray(tensor)
    except (ValueError, TypeError) as cause:
        raise RequestError(f"tensor parsing error: {alias}: {cause}") from cause


def predict_request(batch: Batch, key: str, name: str = "") -> PredictRequest:
    inputs = {alias: tf.make_tensor_proto(values) for alias, values in batch.items()}
    return PredictRequest(model_spec={"name": name, "signature_name": key}, inputs=inputs)


def to_examples(batch: Batch) -> list[tf.train.Example]:
    """One feature for each input, flattened."""
    rows = ({alias: _feature(values[row, ...]) for alias, values in batch.items()} for row in range(row_count(batch)))
    return [tf.train.Example(features={"feature": features}) for features in rows]


def example_input(examples: Iterable[tf.train.Example]) -> Input:
    return Input(example_list={"examples": list(examples)})


def _feature(values: np.ndarray) -> dict[str, Any]:
    kind = {"O": "bytes_list", "f": "float_list"}.get(values.dtype.kind, "int64_list")
    return {kind: {"value": (values.astype(np.int64) if values.dtype == bool else values).ravel().tolist()}}


def _example_signature(model: LoadedArtefact, name: str) -> tuple[str, Signature]:
    key = name or DEFAULT_SIGNATURE
    if key not in model.signatures:
        raise RequestError(f"No signature was found with the name: {key}")
    signature = model.signatures[key]
    if len(signature.inputs) != 1:
        raise RequestError("Expected one input Tensor.")
    if "inputs" not in signature.inputs:
        raise RequestError("No classification or regression inputs found in SignatureDef", "FAILED_PRECONDITION")
    return key, signature


def _serialized(given: Input) -> np.ndarray:
    # Concatenated messages merge, and a later feature wins.
    context = given.example_list_with_context.context.SerializeToString()
    examples = given.example_list.examples or given.example_list_with_context.examples
    if not examples:
        raise RequestError("Input is empty.")
    return np.array([context + example.SerializeToString() for example in examples], object)


def _typed_proto(values: np.ndarray) -> TensorProto:
    """With typed fields such as float_val, which clients of the real server read, instead of tensor_content."""
    proto = tf.make_tensor_proto(values)
    fields = {
        "float32": "float_val",
        "float64": "double_val",
        "int64": "int64_val",
        "uint32": "uint32_val",
        "uint64": "uint64_val",
    }
    field = fields.get(values.dtype.name, "int_val" if values.dtype.kind in "iu" else None)
    if proto.tensor_content and field:
        proto.ClearField("tensor_content")
        getattr(proto, field).extend(values.ravel().tolist())
    return proto
