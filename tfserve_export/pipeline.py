"""The export.

config -> source -+-> passes -> signatures -> write -+-> proof -> publish
                  +------------ reference -----------+
"""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path

import tensorflow as tf

from tfserve_export.artefacts.manifest import write_manifest
from tfserve_export.config.schema import Config
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.report import Export
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.data.labels import read_labels
from tfserve_export.graph.execute import reason
from tfserve_export.parts import Part, Progress, kept_signatures
from tfserve_export.proof.prove import Proved
from tfserve_export.releases import store_at
from tfserve_export.releases.compatibility import Live, held_against_live
from tfserve_export.releases.fetch import fetched
from tfserve_export.serving.batching import batching_finding
from tfserve_export.serving.server_files import write_server_files
from tfserve_export.sources.load import Trained, load


def run(
    config: Config, progress: Progress = lambda _: None, *, model: object = None, trial_dir: Path | None = None
) -> Export:
    """A `model` in memory takes the place of `source`.

    With `trial_dir`, publish there instead of in `export_dir`, and time the model: one job of a sweep.
    """
    with ExitStack() as copies:
        with _file_errors():
            labels = read_labels(config.labels)
            progress("Reading the source")
            trained = _loaded(config, model, copies)

            progress("Recording the source's answers")
            main = Part.studied(trained, config, labels).held_to_own_replies().tuned(progress)
            kept, findings = kept_signatures(main, progress)

        name = config.name or trained.name
        served = store_at(config.export_dir / name)
        store = store_at(trial_dir / name) if trial_dir else served
        with _file_errors(store.place):
            version = store.chosen_version(config.version, trained.provenance.step)
            with store.staging() as staged, served.live(weights=config.verify.against_live) as live:
                proved = main.prove(staged, live, progress, kept, is_trial=trial_dir is not None)
                signatures = proved.servable.signatures
                if config.serving.files:
                    findings = [*findings, batching_finding(signatures, config.serving)]
                report = _report(name, main.config, trained, proved, findings, main.interface.answer())
                _record_feature_names(report, main)
                in_use = Live(live, served.labels(), is_in_a_bucket=isinstance(served.place, Url))
                report = held_against_live(report, main.config, staged, in_use)

                def finish(number: int) -> None:
                    if config.serving.files:
                        write_server_files(staged, name, number, signatures, config.serving, config.target)
                    write_manifest(replace(report, version=number), staged)

                version = store.publish(staged, version, finish)
    path = store.place / str(version)
    return replace(report, path=path if isinstance(path, Path) else str(path), version=version)


def study_only(config: Config) -> None:
    """Raises the OpenQuestions that an export would, and writes nothing."""
    with ExitStack() as copies, _file_errors():
        Part.studied(_loaded(config, None, copies), config, read_labels(config.labels))


def _loaded(config: Config, model: object, copies: ExitStack) -> Trained:
    """A source in a bucket is copied first, and the copy lasts as long as `copies`."""
    settings = config.model, config.input, config.restore, config.output
    if model is not None or not isinstance(config.source, Url):
        return load(config.source if model is None else model, *settings)
    copy = copies.enter_context(fetched(config.source, config.restore.step))
    root = copy.as_posix().removesuffix(config.source.path)
    trained = load(copy, *settings)
    origin = Path(trained.provenance.path).as_posix().replace(root, f"{config.source.scheme}://", 1)
    return replace(trained, provenance=replace(trained.provenance, path=origin))


def _report(
    name: str, config: Config, trained: Trained, proved: Proved, findings: list[Finding], answer: Answer | None
) -> Export:
    network, signatures = proved.servable.network, proved.servable.signatures
    return Export(
        path=Path(),
        name=name,
        version=0,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        tools={"tfserve-export": installed_version("tfserve-export"), "tensorflow": tf.__version__},
        config=config.as_data(),
        source=asdict(trained.provenance),
        weights={variable: asdict(origin) for variable, origin in trained.origins.items()},
        signatures={key: json.loads(json.dumps(asdict(signature))) for key, signature in signatures.items()},
        answer=asdict(answer) if answer else None,
        repairs=network.repairs,
        optimizations=network.optimizations,
        checks=proved.checks + findings,
        metrics=proved.metrics,
    )


def _record_feature_names(report: Export, part: Part) -> None:
    """Store what the samples call the columns of a matrix, so that `predict` can find them by name."""
    verify = part.config.verify
    if verify.samples:
        reader = part.interface.request.reader(verify.label_column)
        for alias, names in reader.feature_names(verify.samples).items():
            report.signatures[DEFAULT_SIGNATURE]["inputs"][alias]["columns"] = names


@contextmanager
def _file_errors(destination: Place | None = None) -> Iterator[None]:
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
