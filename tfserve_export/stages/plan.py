"""Decide what a signature will be: study the source, and fit the recipe's input and head to what that shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfserve_export.config.schema import Config, VerifySection
from tfserve_export.config.server_ops import decodes_webp
from tfserve_export.core.description import Description
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, has_errors
from tfserve_export.core.questions import ACCEPT, Question, require_answers, still_open
from tfserve_export.proof.own_replies import OwnReplies
from tfserve_export.signature.heads import make_head
from tfserve_export.signature.heads.base import HeadSettings
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.signature.inputs.pixels import Pixels
from tfserve_export.signature.interface import Interface
from tfserve_export.signature.postprocess import Postprocess
from tfserve_export.sources.load import Trained
from tfserve_export.study.own_scaling import judge_scaling
from tfserve_export.study.study import Study, study

Studying = Callable[[Trained, Config, InputSettings], Study]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is settled about a signature before any graph is rewritten, whatever format it is written in."""

    config: Config
    trained: Trained
    study: Study
    interface: Interface

    @cached_property
    def description(self) -> Description:
        interface, in_bfloat16 = self.interface, self.config.optimize.compute == "bfloat16"
        answers = [each.answers for each in self.study.evidence.examples]
        return Description(
            request=interface.request.describe(),
            outputs=interface.describe(answers, self.config.model.outputs),
            answer=interface.answer(),
            in_bfloat16=in_bfloat16,
            varies_with_the_batch=in_bfloat16 or interface.head.selects or bool(interface.head.masks),
        )

    @property
    def findings(self) -> list[Finding]:
        return self.trained.findings + self.study.findings + self.interface.head.findings()

    def with_findings(self, findings: Sequence[Finding]) -> "Plan":
        return replace(self, study=replace(self.study, findings=[*self.study.findings, *findings]))


def plan_signature(trained: Trained, config: Config, labels: Sequence[str] = (), *, study: Studying = study) -> Plan:
    """Record the source's answers, and choose the signature's ports. Raises OpenQuestions with all that is in doubt."""
    inputs = input_settings(config)
    with still_open(trained.questions):
        studied = study(trained, config, inputs)
    questions = trained.questions + studied.questions

    front = studied.evidence.request.front
    if isinstance(front, Pixels):
        network = studied.outputs.network
        findings, on_scaling = judge_scaling(network, front, inputs.steps, is_stated=config.states_preprocess)
        studied = replace(studied, findings=studied.findings + findings)
        questions += on_scaling

    questions = _unanswered(questions, config.verify)
    with still_open(questions):
        settings = HeadSettings(config.output, labels, config.labels, config.signature.methods)
        postprocess = Postprocess.before(config.output, config.postprocess, studied.outputs)
        head = make_head(settings, postprocess.as_the_head_sees(studied.outputs))
    require_answers(questions + head.questions())
    interface = Interface(studied.request, head, parses_examples=studied.parses_examples, postprocess=postprocess)
    return Plan(config=config, trained=trained, study=studied, interface=interface)


def held_to_own_replies(plan: Plan) -> Plan:
    """Raises CheckFailed unless the signature answers as `verify.expected` and `verify.reference` say."""
    own = OwnReplies(plan.study.evidence, plan.interface, plan.study.standard, plan.config.verify)
    plan = plan.with_findings(own.findings())
    if has_errors(plan.study.findings):
        raise CheckFailed(plan.findings)
    return replace(plan, study=replace(plan.study, evidence=own.evidence))


def input_settings(config: Config) -> InputSettings:
    return InputSettings(
        config.input,
        config.preprocess,
        fast_decode=config.optimize.fast_decode,
        webp=decodes_webp(config.target.version),
        in_examples=set(config.signature.methods) != {"predict"},
    )


def _unanswered(questions: Sequence[Question], verify: VerifySection) -> list[Question]:
    accepted = [f"{ACCEPT}.{topic}" for topic, is_accepted in verify.accept if is_accepted]
    return [question for question in questions if question.key not in accepted]
