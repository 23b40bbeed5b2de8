"""The export: each stage in turn.

config -> source -+-> study -> passes -> signature -> artefact -+-> proof -> publish
                  +------------------ reference ----------------+
"""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version as installed_version
from pathlib import Path

import tensorflow as tf

from tfserve_export.artefacts.base import Artefact
from tfserve_export.artefacts.litert.sample import write_litert_reply
from tfserve_export.artefacts.manifest import write_manifest
from tfserve_export.artefacts.savedmodel.artefact import SavedModelArtefact
from tfserve_export.config.schema import AcceptSection, Config
from tfserve_export.core.copies import Copies
from tfserve_export.core.description import Description
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding
from tfserve_export.core.memory import set_aside
from tfserve_export.core.paths import Place, Url
from tfserve_export.core.progress import Progress, quietly
from tfserve_export.core.questions import require_answers
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.data.labels import read_labels
from tfserve_export.deploy.kserve import InferenceService
from tfserve_export.graph.execute import reason
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.prove import Proved, Prover, Written
from tfserve_export.releases import store_at
from tfserve_export.releases.compatibility import Live, held_against_live
from tfserve_export.releases.fetch import local_source
from tfserve_export.search.faulty_pass import proved_without_faulty_passes
from tfserve_export.search.preprocessing import advice_on_preprocess, doubts_on_preprocess, planned_with_best_preprocess
from tfserve_export.search.runtimes import Runtimes
from tfserve_export.search.tuning import tuned
from tfserve_export.serving.batching import batching_finding
from tfserve_export.serving.server_files import write_server_files
from tfserve_export.sources.load import Trained, load
from tfserve_export.stages.kept import kept_signatures
from tfserve_export.stages.plan import Plan, held_to_own_replies, plan_signature
from tfserve_export.stages.remembered import last_study_in
from tfserve_export.stages.rewrite import chosen_passes
from tfserve_export.stages.write import with_requests, write
from tfserve_export.study.rows import rows_findings


def run(config: Config, progress: Progress = quietly, *, model: object = None, trial_dir: Path | None = None) -> Export:
    """Export, prove and publish one version. Raises an ExportError, and publishes nothing, unless every check passes.

    A `model` in memory takes the place of `source`.
    With `trial_dir`, publish there instead of in `export_dir`, and time the model: one job of a sweep.
    """
    artefact = _saved_model(config)
    with Copies() as copies:
        with _file_errors():
            config = _with_archives_opened(config, copies)
            labels = read_labels(config.labels)
            progress("Reading the source")
            trained = _loaded(config, model, copies)

            progress("Recording the source's answers")
            sweep = trial_dir.parent if trial_dir and not copies.are_in_use else None  # a copy lasts for one job
            plan = held_to_own_replies(_planned(trained, config, labels, sweep))
            plan = tuned(plan, artefact, progress)
            kept, findings = kept_signatures(plan, _build_alone, progress)
            runtimes = Runtimes.of(plan)

        name = config.name or trained.name
        served = store_at(config.export_dir / name)
        store = store_at(trial_dir / name) if trial_dir else served
        service = InferenceService.of(served.place, config.target) if config.target.platform == "kserve" else None
        with _file_errors(store.place):
            version = store.chosen_version(config.version, trained.provenance.step)
            with store.staging() as staged, served.live(weights=config.verify.against_live) as live:
                build = partial(_build, plan, folder=staged, live=live, is_trial=bool(trial_dir), progress=progress)
                proved = build(artefact, beside=kept)
                proved = runtimes.added_to(proved, partial(build, is_added=True), staged)
                write_litert_reply(staged)
                signatures = proved.servable.signatures
                if config.serving.files:
                    findings = [*findings, batching_finding(signatures, config.serving)]
                report = copies.named(_report(name, plan, proved, findings))
                _record_feature_names(report, plan)
                in_use = Live(live, served.labels(), is_in_a_bucket=isinstance(served.place, Url))
                report = held_against_live(report, plan.config.verify, in_use)

                def finish(number: int) -> None:
                    if config.serving.files:
                        write_server_files(staged, name, number, signatures, config.serving, config.target)
                    if service:
                        service.write(staged, number)
                    write_manifest(replace(report, version=number), staged)

                version = store.publish(staged, version, finish)
    path = store.place / str(version)
    return replace(report, path=path if isinstance(path, Path) else str(path), version=version)


def study_only(config: Config) -> None:
    """Raises the OpenQuestions that an export would, and writes nothing."""
    with Copies() as copies, _file_errors():
        config = _with_archives_opened(config, copies)
        _planned(_loaded(config, None, copies), config, read_labels(config.labels))


def _saved_model(config: Config) -> Artefact:
    rounding = "bfloat16" if config.optimize.compute == "bfloat16" else None
    return SavedModelArtefact(config.target, small_weights_as_constants=config.optimize.rewrite, rounding=rounding)


def _planned(trained: Trained, config: Config, labels: Sequence[str], sweep: Path | None = None) -> Plan:
    """The jobs of a `sweep` share a study where they can."""
    if config.searches_preprocess:
        return planned_with_best_preprocess(trained, config, labels, _saved_model(config))
    if sweep:
        return plan_signature(trained, config, labels, study=last_study_in(sweep).study)
    return plan_signature(trained, config, labels)


def _build(
    plan: Plan,
    artefact: Artefact,
    folder: Path,
    *,
    live: Path,
    beside: Sequence[Candidate] = (),
    is_trial: bool = False,
    is_added: bool = False,
    keeps_weights: bool = False,
    progress: Progress = quietly,
) -> Proved:
    """Rewrite a signature, write it into `folder` with those of `beside`, and prove it. Raises CheckFailed.

    A trial is one job of a sweep. It is timed, and leaves the costly race of presets to the export of the winner.
    A signature that is to be written again, beside another, `keeps_weights`. A format that `is_added` to a folder
    finds the warm-up records and the sample request there.
    """
    config, verify = plan.config, plan.config.verify
    if is_trial:  # a sweep ranks a job that scores nothing, and does not ask about it
        verify = verify.model_copy(update={"accept": AcceptSection(labels=True, score=True)})
    prover = Prover(verify=verify, description=plan.description, live=live, is_timed=is_trial)

    def write_it(candidate: Candidate) -> Written:
        progress(f"Writing the {artefact.name}")
        written = write(candidate, artefact, folder, beside=beside)
        if not is_added:
            written = with_requests(written, config)
        return written if keeps_weights else written.without_weights()

    def prove_it(written: Written) -> Proved:
        progress("Verifying it")
        set_aside(plan.trained.network.weights.values())  # only a failed proof needs them again
        return prover.prove(written)

    passes = chosen_passes(plan, artefact)
    try:
        proved = proved_without_faulty_passes(plan, passes, write=write_it, prove=prove_it, progress=progress)
    except CheckFailed as failure:
        advice = advice_on_preprocess(plan, passes, failure.findings)
        raise CheckFailed(plan.findings + passes.findings + failure.findings + advice) from None
    on_rows = rows_findings(plan.study.batching, proved.candidate.network, config.model.batch)
    if "samples" in proved.metrics and not is_trial:
        require_answers(doubts_on_preprocess(plan, passes))
    return replace(proved, checks=plan.findings + passes.findings + on_rows + proved.checks)


def _build_alone(plan: Plan, folder: Path) -> Proved:
    return _build(plan, _saved_model(plan.config), folder, live=folder, keeps_weights=True)


def _with_archives_opened(config: Config, copies: Copies) -> Config:
    """Any file that the recipe reads may lie in an archive, as labels do beside their model."""
    if isinstance(config.source, Path):
        copies.opened(config.source)  # which may be the tokeniser's folder too
    read = {key: value for key, value in config if key not in ("source", "export_dir")}
    reached = copies.with_paths_reached(read)
    return config.model_copy(update={key: value for key, value in reached.items() if value != read[key]})


def _loaded(config: Config, model: object, copies: Copies) -> Trained:
    settings = config.model, config.model_input, config.restore, config.output
    if model is not None or config.source is None:
        return load(model, *settings)
    path = local_source(config.source, copies, config.restore.step)
    trained = load(path, *settings)
    return replace(trained, name=copies.archive_name(path) or trained.name)


def _report(name: str, plan: Plan, proved: Proved, findings: list[Finding]) -> Export:
    trained, answer = plan.trained, plan.interface.answer()
    network, signatures = proved.servable.network, proved.servable.signatures
    return Export(
        path=Path(),
        name=name,
        version=0,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        tools={"tfserve-export": installed_version("tfserve-export"), "tensorflow": tf.__version__},
        config=plan.config.as_data(),
        source=asdict(trained.provenance),
        weights={variable: asdict(origin) for variable, origin in trained.origins.items()},
        signatures={key: json.loads(json.dumps(asdict(signature))) for key, signature in signatures.items()},
        answer=asdict(answer) if answer else None,
        description=_as_proved(plan.description, proved),
        repairs=network.repairs,
        optimizations=network.optimizations,
        checks=proved.checks + findings,
        metrics=proved.metrics,
    )


def _as_proved(description: Description, proved: Proved) -> Description:
    """The proof may have found that terms cancel, so that rounding differs much between batch sizes."""
    terms_cancel = any((each.check, each.level) == ("rows", "warning") for each in proved.checks)
    return replace(description, varies_with_the_batch=description.varies_with_the_batch or terms_cancel)


def _record_feature_names(report: Export, plan: Plan) -> None:
    """Store what the samples call the columns of a matrix, so that `predict` can find them by name."""
    verify = plan.config.verify
    if verify.samples:
        reader = plan.interface.request.reader(verify.label_column)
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
        remedy = "Free some space, or choose" if _is_out_of_space(cause) else "Choose"
        raise InputError(
            f"Cannot write to {destination}: {text}. Nothing was published. {remedy} another export_dir."
        ) from cause


def _is_out_of_space(cause: Exception) -> bool:
    if isinstance(cause, OSError):
        return cause.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(cause, tf.errors.ResourceExhaustedError)
