"""What only shows when a model runs."""

from collections.abc import Iterator

from tfserve_export.artefacts.base import LoadedArtefact, Opened
from tfserve_export.artefacts.savedmodel.read import REEXPORT
from tfserve_export.artefacts.savedmodel.warmup import replay_warmup
from tfserve_export.core.findings import Finding, error, ok, warning
from tfserve_export.core.memory import return_free_memory
from tfserve_export.core.phrases import counted, listing, shape_text
from tfserve_export.core.tensors import Batch, each_row, joined, row_count
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.data.codec import RequestError, is_text
from tfserve_export.graph.examples import NothingRuns, Trial
from tfserve_export.graph.graph import Graph


def behaviour(
    opened: Opened, tolerance: Tolerance, requests: dict[str, Batch], *, compares_rows: bool
) -> list[Finding]:
    """Check that each signature answers, answers alike twice and keeps its rows apart, and that the warm-up replays."""
    model, graph = opened.model, opened.graph
    assert model
    faults, tried, batched = [], [], []
    for key, signature in model.signatures.items():
        if key in opened.broken_signatures:
            continue
        given = requests[key] if requests.get(key, {}).keys() == signature.inputs.keys() else {}
        try:
            trial = model.try_out(key, graph, given)
        except NothingRuns as cause:
            faults.append(_failed_request(model, graph, key, str(cause), is_made_up=not given))
            continue
        tried.append(key)
        faults += _answers(model, key, trial, tolerance)
        takes_rows = all(port.shape is None or port.has_free_batch for port in signature.inputs.values())
        if compares_rows and signature.inputs and takes_rows and all(each.ndim for each in trial.inputs.values()):
            batched.append(key)
            faults += _rows(model, key, trial, tolerance)
    attempted = [
        (tried, ok("request", f"{listing(tried)} answered, with finite values")),
        (batched, ok("rows", "each row of a batch equals that row alone")),
        (tried, ok("repeat", "the same answer twice")),
    ]
    failed = {finding.check for finding in faults if finding.level == "error"}
    return [success for keys, success in attempted if keys and success.check not in failed] + faults + _warmup(model)


def _failed_request(model: LoadedArtefact, graph: Graph, key: str, cause: str, *, is_made_up: bool) -> Finding:
    if is_made_up:
        try:
            model.try_out(key, graph, rows=1)
        except NothingRuns:
            return error(
                "request.made-up",
                f"{key} fails on made-up inputs: {cause}.",
                f"If it needs real ones, pass --samples. Else: {REEXPORT}",
            )
        return error("rows.only-one", f"{key} answers one row, but not several: {cause}.", REEXPORT)
    return error("request.fails", f"{key} fails: {cause}.", "`predict` on the samples names the ones at fault.")


def _answers(model: LoadedArtefact, key: str, trial: Trial, tolerance: Tolerance) -> Iterator[Finding]:
    if not trial.is_finite:
        yield error(
            "request.not-finite",
            f"{key} answers with NaN or infinity.",
            "Check the weights and the preprocessing, or give real samples.",
        )
    as_text = (alias for alias in trial.outputs if alias not in trial.inputs and not alias.endswith("_bytes"))
    binary = [alias for alias in as_text if not is_text(trial.outputs[alias])]
    if binary:
        yield warning(
            "request.binary",
            f"{key}: {listing(binary)} is binary, so REST replies are not valid JSON.",
            "End its alias in _bytes.",
        )
    faults = tolerance.compare(actual=model.run(trial.inputs, key), expected=trial.outputs).faults
    if faults:
        yield error(
            "repeat.differs",
            f"{key} answers the same request differently: {'; '.join(faults)}.",
            f"Is dropout on? {REEXPORT}",
        )


def _rows(model: LoadedArtefact, key: str, trial: Trial, tolerance: Tolerance) -> Iterator[Finding]:
    count = row_count(trial.inputs)
    shapes = {alias: values.shape for alias, values in trial.outputs.items()}
    odd = [f"{alias} {shape_text(shape)}" for alias, shape in shapes.items() if shape[:1] != (count,)]
    if odd:
        yield error("rows.count", f"{key} answers {counted(count, 'row')} with {listing(odd)}.", REEXPORT)
        return
    try:
        alone = joined(
            [
                _padded_as(together, model.run(row, key))
                for row, together in zip(each_row(trial.inputs), each_row(trial.outputs), strict=True)
            ]
        )
    except (RequestError, ValueError) as cause:
        yield error("rows.not-alone", f"{key} answers {count} rows, but not one at a time: {cause}.", REEXPORT)
        return
    faults = tolerance.compare(actual=trial.outputs, expected=alone).faults
    if faults:
        message = f"{key}: a row's answer depends on the other rows of its batch: {'; '.join(faults)}."
        yield error("rows.mixed", message, f"Is batch norm in training mode? {REEXPORT}")


def _padded_as(together: Batch, alone: Batch) -> Batch:
    """A batch may pad a row to the length of another, which is no fault."""
    padded = {alias: values.copy() for alias, values in together.items()}
    for alias, values in alone.items():
        padded[alias][tuple(map(slice, values.shape))] = values
    return padded


def _warmup(model: LoadedArtefact) -> list[Finding]:
    return_free_memory()
    try:
        count = replay_warmup(model)
    except RequestError as cause:
        return [
            error(
                "warm-up.fails",
                f"The warm-up file would fail the server's load: {cause}.",
                f"Delete it, or: {REEXPORT}",
            )
        ]
    return [ok("warm-up", f"{counted(count, 'record')} replayed")] if count else []
