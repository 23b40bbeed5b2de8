"""The JSON bodies of TensorFlow Serving's Predict call, in row and in columnar form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, Spec
from tfserve_export.data.codec import RequestError, is_binary, is_text, shown, to_array, to_json


@dataclass(frozen=True)
class PredictRequest:
    feeds: Batch
    by_row: bool  # "instances" rather than "inputs"


def signature_name(document: dict[str, Any]) -> str:
    name = document.get("signature_name", "")
    if not isinstance(name, str):
        raise RequestError(f"{shown(document)} not formatted correctly. 'signature_name' key must be a string value.")
    return name or DEFAULT_SIGNATURE


def read_predict(document: dict[str, Any], specs: Mapping[str, Spec]) -> PredictRequest:
    if "instances" in document and "inputs" in document:
        raise RequestError(
            f"{shown(document)} Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist"
        )
    if "inputs" in document:
        return PredictRequest(_read_columns(document["inputs"], specs), by_row=False)
    if "instances" not in document:
        raise RequestError("Missing 'inputs' or 'instances' key")
    if not isinstance(document["instances"], list):
        raise RequestError(f"{shown(document)} Expecting 'instances' to be an list/array")
    if not document["instances"]:
        raise RequestError(f"{shown(document)} No values in 'instances' array")
    return PredictRequest(_read_rows(document["instances"], specs), by_row=True)


def write_predict(outputs: Batch, *, by_row: bool) -> dict[str, Any]:
    if not by_row:
        columns = {alias: to_json(values, binary=alias.endswith("_bytes")) for alias, values in outputs.items()}
        return {"outputs": _unnamed_if_alone(columns)}
    count = None
    for alias, values in outputs.items():
        if not values.ndim:
            raise RequestError(f"Tensor name: {alias} has no shape information ")
        if not len(values):
            raise RequestError(f"Tensor name: {alias} has invalid batch size: 0")
        count = count or len(values)
        if len(values) != count:
            raise RequestError(f"Tensor name: {alias} has inconsistent batch size: {len(values)} expecting: {count}")
    return {"predictions": [_unnamed_if_alone(row) for row in to_rows(outputs)]}


def write_request(batch: Batch) -> dict[str, Any]:
    return {"instances": to_rows(batch, guess_binary=True)}


def to_rows(batch: Batch, *, guess_binary: bool = False) -> list[dict[str, Any]]:
    """One object for each row. The server goes by the alias alone; a client must also wrap whatever is not text."""
    columns = {
        alias: to_json(values, binary=alias.endswith("_bytes") or (guess_binary and not is_text(values)))
        for alias, values in batch.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not is_binary(value)


def _read_columns(inputs: Any, specs: Mapping[str, Spec]) -> Batch:
    if not _is_named(inputs):
        if len(specs) != 1:
            raise RequestError(
                "inputs is a plain value/list, but expecting an object as multiple input tensors required as per "
                "tensorinfo_map"
            )
        inputs = dict.fromkeys(specs, inputs)
    for alias in specs:
        if alias not in inputs:
            raise RequestError(f"Missing named input: {alias} in 'inputs' object.")
    return {alias: to_array(inputs[alias], spec) for alias, spec in specs.items()}


def _read_rows(instances: list[Any], specs: Mapping[str, Spec]) -> Batch:
    are_named = _is_named(instances[0])
    if not are_named and len(specs) != 1:
        raise RequestError(
            "instances is a plain list, but expecting list of objects as multiple input tensors required as per "
            "tensorinfo_map"
        )
    columns: dict[str, list[np.ndarray]] = {alias: [] for alias in specs}
    for index, instance in enumerate(instances):
        if are_named and not isinstance(instance, dict):
            raise RequestError(f"Expecting object but got list at item {index} of input list")
        if not are_named and _is_named(instance):
            raise RequestError(f"Expecting value/list but got object at item {index} of input list")
        for alias, value in (instance if are_named else dict.fromkeys(specs, instance)).items():
            try:
                _append(columns, alias, value, specs)
            except RequestError as cause:
                key = f" key: {alias}" if are_named else ""
                raise RequestError(
                    f"Failed to process element: {index}{key} of 'instances' list. Error: {cause.code}: {cause}"
                ) from cause
        if any(len(column) <= index for column in columns.values()):
            keys = ",".join(sorted(specs))
            raise RequestError(
                f"Failed to process element: {index} of 'instances' list. "
                f"{shown(instance)} keys must be equal to: {keys}"
            )
    return {alias: np.stack(column) for alias, column in columns.items()}


def _append(columns: dict[str, list[np.ndarray]], alias: str, value: Any, specs: Mapping[str, Spec]) -> None:
    if alias not in specs:
        raise RequestError(f"JSON object: does not have named input: {alias}")
    column, row = columns[alias], to_array(value, specs[alias])
    if column and row.size != column[0].size:
        raise RequestError(f"Expecting tensor size: {column[0].size} but got: {row.size}")
    if column and row.shape != column[0].shape:
        raise RequestError(f"Expecting shape {list(column[0].shape)} but got: {list(row.shape)}")
    column.append(row)


def _unnamed_if_alone(named: dict[str, Any]) -> Any:
    return next(iter(named.values())) if len(named) == 1 else named
