"""One signature of a source on its way to being proved: the one that the recipe describes, and those that are kept."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfserve_export.artefacts.savedmodel.promises import Promises
from tfserve_export.artefacts.savedmodel.rules import method_fault
from tfserve_export.artefacts.savedmodel.write import Servable
from tfserve_export.config import schema
from tfserve_export.config.model import ModelSection
from tfserve_export.config.schema import Config
from tfserve_export.config.server_ops import decodes_webp
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed, ExportError, InputError
from tfserve_export.core.findings import Finding, error, has_errors, warning
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import ACCEPT, Question, require_answers, still_open
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, PREDICT
from tfserve_export.graph.network import Network
from tfserve_export.passes import passes_for
from tfserve_export.passes.manager import PassManager, run_passes
from tfserve_export.proof.candidate import Candidate
from tfserve_export.proof.own_replies import OwnReplies
from tfserve_export.proof.prove import Proved, Prover
from tfserve_export.search.preprocessing import best_pipeline, better_preset, starting_point
from tfserve_export.search.tuning import Tuner
from tfserve_export.signature.heads import make_head
from tfserve_export.signature.heads.base import HeadSettings
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.interface import Interface
from tfserve_export.sources.load import Trained
from tfserve_export.study.own_scaling import judge_scaling
from tfserve_export.study.rows import rows_findings
from tfserve_export.study.study import Study, study

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Part:
    config: Config
    trained: Trained
    known: Study
    interface: Interface

    @classmethod
    def studied(cls, trained: Trained, config: Config, labels: Sequence[str] = ()) -> "Part":
        if config.searches_preprocess:
            return cls._with_best_preprocess(trained, config, labels)
        inputs = _input_settings(config)
        with still_open(trained.questions):
            known = study(trained, config.model.batch, inputs, config.signature, config.verify, config.optimize.compute)
        questions = trained.questions + known.questions
        front = known.evidence.request.front
        if isinstance(front, Pixels):
            findings, more = judge_scaling(
                known.outputs.network, front, inputs.steps, is_stated=config.states_preprocess
            )
            known, questions = replace(known, findings=known.findings + findings), questions + more
        questions = _unanswered(questions, config.verify)
        with still_open(questions):
            settings = HeadSettings(config.output, labels, config.labels, config.signature.methods)
            head = make_head(settings, known.outputs)
        require_answers(questions + head.questions())
        return cls(config, trained, known, Interface(known.request, head, parses_examples=known.parses_examples))

    @classmethod
    def _with_best_preprocess(cls, trained: Trained, config: Config, labels: Sequence[str]) -> "Part":
        """A first study, without the samples, gives the head and a network that takes batches."""
        inputs = _input_settings(config)
        plain = {"verify": schema.VerifySection(), "optimize": schema.OptimizeSection(compute=config.optimize.compute)}
        first = cls.studied(
            trained, config.model_copy(update=plain | {"preprocess": starting_point(inputs).steps}), labels
        )
        best, finding = best_pipeline(first._passes().faithful_network(), first.interface, inputs, config.verify)
        trained = replace(trained, findings=[*trained.findings, finding])
        return cls.studied(trained, config.model_copy(update={"preprocess": best.steps}), labels)

    def held_to_own_replies(self) -> "Part":
        """Raises CheckFailed unless it answers as `verify.expected` and `verify.reference` say."""
        own = OwnReplies(self.known.evidence, self.interface, self.known.standard, self.config.verify)
        findings = self.known.findings + own.findings()
        if has_errors(findings):
            raise CheckFailed(self.trained.findings + findings + self.interface.head.findings())
        return replace(self, known=replace(self.known, evidence=own.evidence, findings=findings))

    def tuned(self, progress: Progress) -> "Part":
        """With the choice that `optimize.tune` makes in its place."""
        if not self.config.optimize.tune:
            return self
        evidence, sizes = self.known.evidence, sorted(set(self.config.serving.warmup_batches)) or [1]
        request = evidence.ordinary_request()

        def without(skip: Sequence[str]) -> Servable:
            passes = self._skipping(skip)._passes()
            network = run_passes(passes.lossy, passes.faithful_network())
            return self.interface.assemble(network, request, evidence.examples[0].answers)

        # The last passes are the likeliest to depend on the CPU, and time may run out.
        tuned = Tuner(without, request, sizes, progress).tune(self._passes().at_work()[::-1], self.config.optimize.skip)
        known = replace(self.known, findings=[*self.known.findings, tuned.finding])
        return replace(self._skipping(tuned.skip), known=known)

    def _skipping(self, names: Sequence[str]) -> "Part":
        optimize = self.config.optimize.model_copy(update={"skip": tuple(names), "tune": False})
        return replace(self, config=self.config.model_copy(update={"optimize": optimize}))

    def prove(
        self, folder: Path, live: Path, progress: Progress, beside: Sequence[Candidate] = (), *, is_trial: bool = False
    ) -> Proved:
        """Leaves the model in `folder`, with the signatures of `beside`. Raises CheckFailed if a check fails.

        A trial is one job of a sweep. It is timed, and leaves the costly race of presets to the export of the winner.
        """
        config, known, passes = self.config, self.known, self._passes()
        if is_trial:  # a sweep ranks a job that scores nothing, and does not ask about it
            verify = config.verify.model_copy(update={"accept": schema.AcceptSection(labels=True, score=True)})
            config = config.model_copy(update={"verify": verify})
        settings = config.optimize, config.target, config.serving, config.verify
        promises = Promises.of_config(config.as_data(), self.interface.answer())
        prover = Prover(
            known.evidence, self.interface, known.standard, beside, *settings, promises, live, is_trial, progress
        )
        findings = self.trained.findings + known.findings + self.interface.head.findings()
        try:
            proved = prover.prove(passes, folder)
        except CheckFailed as failure:
            was_scored = any(each.check in ("accuracy", "error") for each in failure.findings)
            doubts = self._on_preprocess(passes.faithful_network()) if was_scored else []
            advice = [
                error("preprocess", each.seen, "Check what training did, or use preprocess=auto.") for each in doubts
            ]
            raise CheckFailed(findings + passes.findings + failure.findings + advice) from None
        findings += passes.findings + rows_findings(known.batching, proved.candidate.network, config.model.batch)
        if "samples" in proved.metrics and not is_trial:
            require_answers(self._on_preprocess(proved.candidate.faithful))
        return replace(proved, checks=findings + proved.checks)

    def _passes(self) -> PassManager:
        config, evidence = self.config, self.known.evidence
        example, must_loop = evidence.model_inputs(evidence.examples[:1]), config.model.batch == "loop"
        listed = passes_for(
            config.optimize,
            example,
            max_pixels=config.input.max_pixels,
            must_loop=must_loop,
            webp=decodes_webp(config.target.version),
        )
        network, front = replace(self.trained.network, batching=self.known.batching), self.interface.request.front
        return PassManager(listed, front.with_known_size(network) if isinstance(front, Pixels) else network)

    def _on_preprocess(self, network: Network) -> list[Question]:
        if not isinstance(self.interface.request.front, Pixels) or self.config.verify.accept.preprocess:
            return []
        return better_preset(network, self.interface, _input_settings(self.config), self.config.verify)


def _input_settings(config: Config) -> InputSettings:
    return InputSettings(
        config.input,
        config.preprocess,
        fast_decode=config.optimize.fast_decode,
        webp=decodes_webp(config.target.version),
        in_examples=set(config.signature.methods) != {"predict"},
    )


def _unanswered(questions: Sequence[Question], verify: schema.VerifySection) -> list[Question]:
    accepted = [f"{ACCEPT}.{topic}" for topic, is_accepted in verify.accept if is_accepted]
    return [question for question in questions if question.key not in accepted]


def kept_signatures(main: Part, progress: Progress) -> tuple[list[Candidate], list[Finding]]:
    """The source's other signatures, each proved by itself, and a warning for each one that cannot be kept."""
    kept, findings = [], list(_on_the_default(main))
    for key in _keys_to_keep(main):
        progress(f"Proving the signature {key}")
        try:
            kept.append(_kept(main, key))
        except ExportError as failure:
            errors = [each.message for each in getattr(failure, "findings", []) if each.level == "error"]
            message = f"The source's signature {key} cannot be kept: {' '.join(errors) or failure}"
            findings.append(warning("signature", message, f"Export it apart with model.signature={key}."))
    return kept, findings


def _keys_to_keep(main: Part) -> list[str]:
    stated, wanted = main.trained.signatures, main.config.signature.keep
    if wanted == "all":
        return [key for key in stated if key != DEFAULT_SIGNATURE]
    if unknown := [key for key in wanted if key not in {*stated, DEFAULT_SIGNATURE}]:
        raise InputError(f"signature.keep: the source has no signature {listing(unknown)}. It has: {listing(stated)}.")
    return [key for key in wanted if key != DEFAULT_SIGNATURE]


def _on_the_default(main: Part) -> Iterator[Finding]:
    taken, default = main.trained.signature_key, main.trained.signatures.get(DEFAULT_SIGNATURE)
    if default and taken != DEFAULT_SIGNATURE and not main.config.model.signature:
        call = default.method.rpartition("/")[2]
        message = (
            f"{DEFAULT_SIGNATURE} is now the source's {taken}, "
            f"so a client that calls :{call} without a signature name breaks."
        )
        yield warning("signature", message, f"To keep what it calls, set model.signature={DEFAULT_SIGNATURE}.")


def _kept(main: Part, key: str) -> Candidate:
    """As the source has it, with only the recipe's weights, constants and optimisations."""
    if key in main.interface.signature_keys:
        raise InputError("signature.methods writes one of that name.")
    own, stated = main.config, main.trained.signatures[key]
    batch = own.model.batch if own.model.batch in ("loop", "free") else "auto"
    limit = own.verify.max_lossy_change if own.optimize.compute == "bfloat16" else None  # in place of the default one
    config = Config(
        model=ModelSection(signature=key, constants=own.model.constants, batch=batch),
        input=schema.InputSection(max_pixels=own.input.max_pixels),
        restore=own.restore,
        optimize=own.optimize.model_copy(update={"fast_decode": False}),
        target=schema.TargetSection(version=own.target.version),
        verify=schema.VerifySection(atol=own.verify.atol, rtol=own.verify.rtol, max_lossy_change=limit),
        serving=schema.ServingSection(warmup_batches=()),
    )
    part = Part.studied(stated.load(config.model, config.input), config)
    batching = part.known.batching
    if changed := [*batching.unbatched, *batching.stacked, *batching.time_major, *batching.arranged]:
        raise InputError(f"A batch axis would change the shape of {listing(changed)}.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, layout.EXTRAS).mkdir()
        proved = part.prove(Path(folder), Path(folder), lambda _: None)
    method = stated.method or PREDICT
    if fault := method_fault(replace(proved.servable.signatures[DEFAULT_SIGNATURE], method=method)):
        raise InputError(fault)
    return replace(proved.candidate, interface=replace(part.interface, key=key, method=method))
