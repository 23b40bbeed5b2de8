"""Whether TensorFlow Serving may batch a model's requests, and with which parameters."""

from collections.abc import Mapping
from math import ceil

from tfserve_export.config.schema import ServingSection
from tfserve_export.core.findings import Finding, ok, warning
from tfserve_export.core.phrases import listing, shape_text
from tfserve_export.core.tensors import Signature, Spec

_REQUEST_ROWS = 10_000
_QUEUED_REQUESTS = 2  # of the largest size
_LEAST_QUEUED_BATCHES = 100


def unbatchable_ports(signatures: Mapping[str, Signature]) -> list[str]:
    """The server batches every signature or none.

    It cannot join inputs of different shapes, except by padding that changes answers, nor outputs of a split request.
    """
    ports = (each for one in signatures.values() for each in (*one.inputs.items(), *one.outputs.items()))
    return list(dict.fromkeys(f"{alias} {shape_text(port.shape)}" for alias, port in ports if not _joins(port)))


def batching_finding(signatures: Mapping[str, Signature], serving: ServingSection) -> Finding:
    if not serving.batching:
        return ok("batching", "off, so that no client's request can fail another's (serving.batching)")
    ports = unbatchable_ports(signatures)
    if ports:
        return warning(
            "batching.left-off",
            f"The Dockerfile leaves batching off, since the server could not always join the rows of {listing(ports)}.",
            "Send several rows in each request, or export a model in which only the batch size is free.",
        )
    return ok(
        "batching",
        f"set to batches of {serving.max_batch_size}, from requests of up to {_request_rows(serving):,} rows",
    )


def batching_parameters(serving: ServingSection) -> str:
    """The server's max_batch_size bounds a request, even one that it splits, and all its parts must fit the queue."""
    rows = _request_rows(serving)
    values = {
        "max_batch_size": rows,
        "enable_large_batch_splitting": "true",
        "max_execution_batch_size": serving.max_batch_size,
        "batch_timeout_micros": serving.batch_timeout_micros,
        "max_enqueued_batches": max(_LEAST_QUEUED_BATCHES, _QUEUED_REQUESTS * ceil(rows / serving.max_batch_size)),
    }
    return "".join(f"{name} {{ value: {value} }}\n" for name, value in values.items())


def _request_rows(serving: ServingSection) -> int:
    """Warm-up records go through the batcher too, and one that is refused fails the load."""
    return max(_REQUEST_ROWS, serving.max_batch_size, *serving.warmup_batches)


def _joins(spec: Spec) -> bool:
    return spec.has_free_batch and spec.shape is not None and None not in spec.shape[1:]
