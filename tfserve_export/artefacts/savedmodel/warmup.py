"""The requests that a server replays before it takes traffic. One bad record fails its load."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.apis.regression_pb2 import RegressionRequest

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel import api
from tfserve_export.core import layout
from tfserve_export.core.tensors import CLASSIFY, DEFAULT_SIGNATURE, PREDICT, Batch, cycled
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.execute import reason

MAX_RECORDS = 1000


def write_warmup(folder: Path, requests: Mapping[str, Batch], methods: Mapping[str, str], sizes: Iterable[int]) -> None:
    """A record of each size for each signature's request. It calls Predict, unless `methods` names another."""
    logs = [
        _log(key, methods.get(key, PREDICT), cycled(rows, size)) for key, rows in requests.items() for size in sizes
    ]
    if not logs:
        return
    with tf.io.TFRecordWriter(str(folder / layout.WARMUP)) as writer:
        for log in logs:
            writer.write(log.SerializeToString())


def replay_warmup(model: LoadedArtefact) -> int:
    """How many records there were. Raises RequestError where the server would give up."""
    count = 0
    for count, log in enumerate(_read(model.folder / layout.WARMUP), 1):
        if count > MAX_RECORDS:
            raise RequestError(f"it has more than {MAX_RECORDS} records")
        try:
            _replay(model, log)
        except RequestError as cause:
            raise RequestError(f"record {count} fails: {cause}") from cause
    return count


def recorded_requests(folder: Path) -> dict[str, Batch]:
    """For each Predict signature, its last request that has several rows: inputs that the model is known to take."""
    requests = {}
    with suppress(RequestError):  # replaying the file reports that
        for log in islice(_read(folder / layout.WARMUP), MAX_RECORDS):
            request = log.predict_log.request
            batch = {alias: api.to_array(alias, tensor) for alias, tensor in request.inputs.items()}
            if batch and all(values.ndim and len(values) > 1 for values in batch.values()):
                requests[request.model_spec.signature_name or DEFAULT_SIGNATURE] = batch
    return requests


def _log(key: str, method: str, rows: Batch) -> PredictionLog:
    if method == PREDICT:
        return PredictionLog(predict_log={"request": api.predict_request(rows, key)})
    examples = api.example_input(map(tf.train.Example.FromString, rows["inputs"]))
    request = {"model_spec": {"signature_name": key}, "input": examples}
    return PredictionLog(**{"classify_log" if method == CLASSIFY else "regress_log": {"request": request}})


def _read(file: Path) -> Iterator[PredictionLog]:
    try:
        yield from map(PredictionLog.FromString, tf.compat.v1.io.tf_record_iterator(str(file)) if file.exists() else ())
    except (tf.errors.OpError, DecodeError) as cause:
        raise RequestError(f"it is not a TFRecord of PredictionLog messages: {reason(cause)}") from cause


def _replay(model: LoadedArtefact, log: PredictionLog) -> None:
    match log.WhichOneof("log_type"):
        case "predict_log":
            api.predict(model, log.predict_log.request)
        case "classify_log":
            api.classify(model, log.classify_log.request)
        case "regress_log":
            api.regress(model, log.regress_log.request)
        case "multi_inference_log":
            request = log.multi_inference_log.request
            for task in request.tasks:
                if task.method_name == CLASSIFY:
                    api.classify(model, ClassificationRequest(model_spec=task.model_spec, input=request.input))
                else:
                    api.regress(model, RegressionRequest(model_spec=task.model_spec, input=request.input))
        case str(kind):
            raise RequestError(f"the server cannot replay a {kind}")
