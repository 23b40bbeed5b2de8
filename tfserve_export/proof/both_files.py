"""What `check` adds for a version with a LiteRT file: the same checks on it, and that it is the same model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tfserve_export.artefacts.base import LoadedArtefact, Opened
from tfserve_export.artefacts.litert.artefact import LiteRtArtefact
from tfserve_export.artefacts.litert.load import REEXPORT
from tfserve_export.artefacts.manifest import FileRecord, read_manifest, recorded_files, stored_description
from tfserve_export.core import layout
from tfserve_export.core.findings import Finding, error, has_errors, ok, warning
from tfserve_export.core.phrases import counted
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import Batch, row_count
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.examples import NothingRuns, Trial
from tfserve_export.proof.behaviour import behaviour


def with_litert_findings(
    on_saved_model: list[Finding],
    folder: Path,
    saved_model: LoadedArtefact | None,
    requests: dict[str, Batch],
    *,
    server: str | None,
) -> list[Finding]:
    """The findings on both files, each with its file's name. `saved_model` is None if that does not load."""
    graph_file = layout.graph_file(folder)
    assert graph_file
    on_litert = _on_litert(LiteRtArtefact(server).open(folder), folder, saved_model, requests)
    return [*_named(graph_file.name, on_saved_model), *_named(layout.LITERT.name, on_litert)]


def _named(file: str, findings: list[Finding]) -> list[Finding]:
    return [each if file in each.message else replace(each, message=f"{file}: {each.message}") for each in findings]


def _on_litert(
    opened: Opened, folder: Path, saved_model: LoadedArtefact | None, requests: dict[str, Batch]
) -> list[Finding]:
    if opened.model is None:
        return opened.findings
    with opened.model as model:
        if saved_model is None or has_errors(opened.findings):
            return opened.findings  # no request is known to suit both files
        trials = dict(_trials(saved_model, opened, requests))
        compares_rows = not stored_description(folder).varies_with_the_batch
        same_requests = {key: trial.inputs for key, trial in trials.items()}
        findings = opened.findings + behaviour(opened, Tolerance(), same_requests, compares_rows=compares_rows)
        return findings + [_agreement(model, key, trial) for key, trial in trials.items()]


def _trials(saved_model: LoadedArtefact, opened: Opened, requests: dict[str, Batch]) -> Iterator[tuple[str, Trial]]:
    """A request and the SavedModel's reply, for each signature that answers. Its own findings report the others."""
    for key, signature in saved_model.signatures.items():
        if any(port.tensor not in opened.graph for port in (*signature.inputs.values(), *signature.outputs.values())):
            continue
        given = requests[key] if requests.get(key, {}).keys() == signature.inputs.keys() else {}
        try:
            yield key, saved_model.try_out(key, opened.graph, given)
        except NothingRuns:
            continue


def _agreement(model: LoadedArtefact, key: str, trial: Trial) -> Finding:
    """Whether the LiteRT file answers as the SavedModel did.

    No tolerance tells int8's rounding from a model that was trained a little longer. So a difference is allowed only
    between the very files that an export proved, which their checksums show.
    """
    try:
        comparison = Tolerance().compare(actual=model.run(trial.inputs, key), expected=trial.outputs)
    except RequestError as cause:
        return error("litert.other-answers", f"{key} refuses a request that the SavedModel answers: {cause}.", REEXPORT)
    largest = f"largest difference {comparison.largest:.1e}"
    if not comparison.faults:
        rows = counted(row_count(trial.inputs), "row")
        return ok("litert", f"{key} answers {rows} as the SavedModel does ({largest})")
    differs = f"{key} does not answer as the SavedModel does: {'; '.join(comparison.faults)}"
    export = _export_that_proved_both(model.folder)
    if export is None:
        return error("litert.other-answers", f"{differs}. It may be of another model, or of an earlier one.", REEXPORT)
    weights = export.config["optimize"]["weights"]
    if weights != "float32":
        return ok("litert", f"it is the {weights} file that the export proved beside this SavedModel ({largest})")
    return warning(
        "litert.rounding",
        f"{differs}. Both files are those that the export proved.",
        "Expect such differences between the two, or export again on this kind of CPU.",
    )


def _export_that_proved_both(folder: Path) -> Export | None:
    export = read_manifest(folder)
    # A rollback records whatever it copies, so a checksum alone does not show that the export wrote the file.
    if export is None or export.config.get("runtime", {}).get("kind", "tensorflow") == "tensorflow":
        return None
    record = recorded_files((folder / layout.MANIFEST).read_bytes())
    variables = [name for name in record if name.startswith(layout.VARIABLES.as_posix())]
    for name in (layout.LITERT.name, layout.GRAPH_FILES[0], *variables):
        if not (folder / name).is_file() or FileRecord.of(folder / name) != record.get(name):
            return None
    return export
