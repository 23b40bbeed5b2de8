"""The source's other signatures, which go into the export as they are."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tfserve_export.artefacts.savedmodel.rules import method_fault
from tfserve_export.config import schema
from tfserve_export.config.inputs import TensorSettings
from tfserve_export.config.model import ModelSection
from tfserve_export.config.schema import Config
from tfserve_export.core.errors import CheckFailed, ExportError, InputError
from tfserve_export.core.findings import Finding, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.progress import Progress
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, PREDICT
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.prove import Proved
from tfserve_export.stages.plan import Plan, plan_signature

ProveAlone = Callable[[Plan, Path], Proved]  # writes a signature into an empty folder, and proves it there


def kept_signatures(main: Plan, prove_alone: ProveAlone, progress: Progress) -> tuple[list[Candidate], list[Finding]]:
    """The source's other signatures, each proved by itself, and a warning for each one that cannot be kept."""
    kept, findings = [], list(_on_the_default(main))
    for key in _keys_to_keep(main):
        progress(f"Proving the signature {key}")
        try:
            kept.append(_kept(main, key, prove_alone))
        except ExportError as failure:
            message = f"The source's signature {key} cannot be kept: {_cause(failure)}"
            findings.append(warning("signature.not-kept", message, f"Export it apart with model.signature={key}."))
    return kept, findings


def _cause(failure: ExportError) -> str:
    if isinstance(failure, CheckFailed):
        return " ".join(each.message for each in failure.findings if each.level == "error")
    return str(failure)


def _keys_to_keep(main: Plan) -> list[str]:
    stated, wanted = main.trained.signatures, main.config.signature.keep
    if wanted == "all":
        return [key for key in stated if key != DEFAULT_SIGNATURE]
    unknown = [key for key in wanted if key not in {*stated, DEFAULT_SIGNATURE}]
    if unknown:
        raise InputError(f"signature.keep: the source has no signature {listing(unknown)}. It has: {listing(stated)}.")
    return [key for key in wanted if key != DEFAULT_SIGNATURE]


def _on_the_default(main: Plan) -> Iterator[Finding]:
    taken, default = main.trained.signature_key, main.trained.signatures.get(DEFAULT_SIGNATURE)
    if default and taken != DEFAULT_SIGNATURE and not main.config.model.signature:
        call = default.method.rpartition("/")[2]
        message = (
            f"{DEFAULT_SIGNATURE} is now the source's {taken}, "
            f"so a client that calls :{call} without a signature name breaks."
        )
        yield warning(
            "signature.other-default", message, f"To keep what it calls, set model.signature={DEFAULT_SIGNATURE}."
        )


def _kept(main: Plan, key: str, prove_alone: ProveAlone) -> Candidate:
    if key in main.interface.signature_keys:
        raise InputError("signature.methods writes one of that name.")
    stated, config = main.trained.signatures[key], _recipe_for(key, main.config)
    plan = plan_signature(stated.load(config.model, config.input), config)
    batching = plan.study.batching
    changed = [*batching.unbatched, *batching.stacked, *batching.time_major, *batching.arranged]
    if changed:
        raise InputError(f"A batch axis would change the shape of {listing(changed)}.")
    with tempfile.TemporaryDirectory() as folder:
        proved = prove_alone(plan, Path(folder))
    method = stated.method or PREDICT
    fault = method_fault(replace(proved.servable.signatures[DEFAULT_SIGNATURE], method=method))
    if fault:
        raise InputError(fault)
    return replace(proved.candidate, interface=replace(plan.interface, key=key, method=method))


def _recipe_for(key: str, own: Config) -> Config:
    """A recipe that leaves a signature as the source has it, but for the user's weights, constants and passes."""
    batch = own.model.batch if own.model.batch in ("loop", "free") else "auto"
    limit = own.verify.max_lossy_change if own.optimize.compute == "bfloat16" else None  # in place of the default one
    return Config(
        model=ModelSection(signature=key, constants=own.model.constants, batch=batch),
        input=TensorSettings(max_pixels=own.input.max_pixels),
        restore=own.restore,
        optimize=own.optimize.model_copy(update={"fast_decode": False}),
        target=schema.TargetSection(version=own.target.version),
        verify=schema.VerifySection(atol=own.verify.atol, rtol=own.verify.rtol, max_lossy_change=limit),
        serving=schema.ServingSection(warmup_batches=()),
    )
