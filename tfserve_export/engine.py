"""The export: source -> rewrite -> assemble -> write -> verify -> publish."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path

import tensorflow as tf

from tfserve_export import layout
from tfserve_export.assemble.write import write_saved_model
from tfserve_export.candidate import Candidate, Progress, make_candidate
from tfserve_export.config.schema import Config
from tfserve_export.data.sample import write_sample
from tfserve_export.errors import CheckFailed, InputError
from tfserve_export.findings import Finding, has_errors
from tfserve_export.graph.execute import reason
from tfserve_export.publish import publish, refuse_taken, staging
from tfserve_export.report import Export, write_manifest
from tfserve_export.runtime.bench import measure
from tfserve_export.runtime.model import Model
from tfserve_export.runtime.warmup import write_warmup
from tfserve_export.server_files import write_server_files
from tfserve_export.tensors import cycled, joined, row_count, take
from tfserve_export.verify import examine
from tfserve_export.verify.accuracy import sample_findings
from tfserve_export.verify.parity import lossy_effect, parity

_TIMING_SECONDS = 0.15


def run(config: Config, progress: Progress = lambda _: None, *, trial_dir: Path | None = None) -> Export:
    """With `trial_dir`, publish there instead of in `export_dir`, and time the model: one job of a sweep."""
    with _file_errors():
        candidate = make_candidate(config, progress)
    name = candidate.provenance.name
    base = (trial_dir or config.export_dir) / name
    version = _version(config, candidate)

    with _file_errors(base):
        if version is not None:
            refuse_taken(base, version)
        with staging(base) as staged:
            progress("Writing the SavedModel")
            _write(candidate, staged, config)
            progress("Verifying it")
            checks, metrics = _verify(candidate, staged, config, timed=trial_dir is not None)
            if has_errors(checks):
                raise CheckFailed(checks)
            report = _report(candidate, config, checks, metrics)

            def finish(number: int) -> None:
                if config.serving.files:
                    write_server_files(staged, name, number, config)
                write_manifest(replace(report, version=number), staged)

            path = publish(staged, base, version, finish)
    return replace(report, path=path, version=int(path.name))


def _version(config: Config, candidate: Candidate) -> int | None:
    if config.version != "step":
        return None if config.version == "next" else config.version
    if (step := candidate.provenance.source["step"]) is None:
        raise InputError("version=step, but the source records no global step. Use version=next, or a number.")
    return step


def _write(candidate: Candidate, folder: Path, config: Config) -> None:
    servable = candidate.servable
    is_cloud_ml = config.target.platform == "cloud_ml"
    write_saved_model(servable, folder, constants=config.optimize.rewrite, collections=is_cloud_ml)
    servable.network.weights.clear()  # verification loads them again
    write_warmup(folder, servable.signatures, candidate.request, candidate.features, config.serving.warmup_batches)
    write_sample(folder, take(candidate.request, slice(1)), take(candidate.expected, slice(1)))


def _verify(
    candidate: Candidate, folder: Path, config: Config, *, timed: bool
) -> tuple[list[Finding], dict[str, float]]:
    metrics: dict[str, float] = {"bytes": layout.folder_size(folder)}
    with examine(folder, config.target, config.verify.tolerance, candidate.requests()) as examined:
        checks, model = candidate.findings + examined.findings, examined.model
        if model is None or has_errors(checks):
            return checks, metrics
        checks += _against_source(candidate, model, config)
        if config.verify.samples:
            live = config.export_dir / candidate.provenance.name
            findings, scores = sample_findings(model, candidate.answer, config.verify, live)
            checks, metrics = checks + findings, metrics | scores
        if timed:
            metrics["latency_ms"] = measure(model, candidate.request, 1, _TIMING_SECONDS).p50_ms
    return checks, metrics


def _against_source(candidate: Candidate, model: Model, config: Config) -> list[Finding]:
    tolerance, examples = config.verify.tolerance, row_count(candidate.request)
    if not candidate.exact_replies:
        sizes = examples, *candidate.servable.network.batch_thresholds
        actual = joined([model.run(cycled(candidate.request, size)) for size in sizes])
        return [parity(actual, joined([cycled(candidate.expected, size) for size in sizes]), tolerance, examples)]
    # The tolerance holds for everything but the lossy choices, whose effect is measured apart.
    pairs = [(model.run(request), exact) for request, exact in candidate.exact_replies]
    lossy, exact = pairs[0]
    write_sample(model.folder, take(candidate.request, slice(1)), take(lossy, slice(1)))
    return [
        parity(exact, candidate.expected, tolerance, examples),
        lossy_effect(pairs, candidate.answer, config.verify.max_lossy_change),
    ]


def _report(candidate: Candidate, config: Config, checks: list[Finding], metrics: dict[str, float]) -> Export:
    provenance, servable = candidate.provenance, candidate.servable
    return Export(
        path=Path(),
        name=provenance.name,
        version=0,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        tools={"tfserve-export": installed_version("tfserve-export"), "tensorflow": tf.__version__},
        config=config.as_data(),
        source=provenance.source,
        weights=provenance.weights,
        signatures={key: json.loads(json.dumps(asdict(signature))) for key, signature in servable.signatures.items()},
        answer=candidate.answer,
        repairs=servable.network.repairs,
        optimizations=servable.network.optimizations,
        checks=checks,
        metrics=metrics,
    )


@contextmanager
def _file_errors(destination: Path | None = None) -> Iterator[None]:
    try:
        yield
    except (OSError, tf.errors.OpError) as cause:
        text = f"{cause.strerror} ({cause.filename or destination})" if isinstance(cause, OSError) else reason(cause)
        if destination is None:
            raise InputError(f"Cannot read the model or its files: {text}.") from cause
        remedy = "Free some space, or choose" if re.search("space|quota", text) else "Choose"
        raise InputError(
            f"Cannot write to {destination}: {text}. Nothing was published. {remedy} another export_dir."
        ) from cause
