"""Truth from outside: the replies of the user's own program, recorded in a file or given by a function.

Each is held against the reply that follows from the source and the recipe. Parity then holds the export to that same
reply on the same requests, so together they cover the loading, the preprocessing and the head.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tfserve_export.config.schema import VerifySection
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import Finding, error, ok
from tfserve_export.core.own_code import resolved, running
from tfserve_export.core.phrases import counted, listing, shape_text
from tfserve_export.core.tensors import Batch, is_finite
from tfserve_export.core.tolerance import Standard, gap, is_float
from tfserve_export.data import codec
from tfserve_export.data.recorded import UNNAMED, read_recorded, reply_arrays
from tfserve_export.data.records import stacked
from tfserve_export.proof.compare import Claim, Mismatch, disagreements
from tfserve_export.proof.likely_stage import likely_stage
from tfserve_export.signature.interface import Interface
from tfserve_export.study.evidence import Evidence, Example
from tfserve_export.study.examples import Query

_SECONDS = 20  # for the user's function on the samples, and again on the made-up rows
_AT_LEAST = 8  # of each, however long they take


class OwnReplies:
    def __init__(self, evidence: Evidence, interface: Interface, standard: Standard, verify: VerifySection) -> None:
        self.evidence = evidence  # grows by the recorded requests
        self._interface, self._verify = interface, verify
        self._standard = standard
        if verify.own_atol is not None:
            self._standard = replace(standard, tolerance=replace(standard.tolerance, atol=verify.own_atol))

    def findings(self) -> list[Finding]:
        findings = []
        if self._verify.expected:
            findings.append(self._judged("expected", self._verify.expected.name, self._recorded()))
        if self._verify.reference:
            findings.append(self._judged("own reference", self._verify.reference, self._computed()))
        return findings

    def _recorded(self) -> dict[Example, Batch]:
        assert self._verify.expected
        rows = read_recorded(self._verify.expected, self.evidence.request.reader(self._verify.label_column))
        queries = [Query(stacked([row.request]), "sample", row.request.where) for row in rows]
        examples = self.evidence.answers_to_all(queries)
        studied = {each.query.name for each in self.evidence.examples}
        new = [each for each in examples if each.query.name not in studied]
        self.evidence = replace(self.evidence, examples=[*self.evidence.examples, *new])
        return {example: row.reply for example, row in zip(examples, rows, strict=True)}

    def _computed(self) -> dict[Example, Batch]:
        path = self._verify.reference
        assert path
        function = resolved("verify.reference", path)
        if not callable(function):
            raise InputError(f"verify.reference: {path} is not a function.")
        samples = [each for each in self.evidence.examples if each.query.origin == "sample"]
        replies = {each: self._called(function, each) for each in _while_time_lasts(samples)}
        refusal = "it gave no finite reply"
        for example in _while_time_lasts([each for each in self.evidence.examples if self._is_fair(each.query)]):
            try:
                reply = self._called(function, example)
            except InputError as cause:  # a made-up row may be one that their program was never meant for
                refusal = str(cause).removeprefix("verify.reference: ")
                continue
            if is_finite(reply):
                replies[example] = reply
        if not replies:
            raise InputError(
                f"verify.reference answered none of the made-up requests: {refusal.rstrip('.')}. It is called with "
                f"{listing(self._arguments(self.evidence.examples[0]))} by name, for one row without the batch axis. "
                "If it needs real requests, give some in verify.samples."
            )
        return replies

    def _is_fair(self, query: Query) -> bool:
        """Whether a made-up row is one on which their program has to agree. Libraries differ on odd files and texts."""
        if query.origin == "sample" or self.evidence.request.departs_from_training(query.request):
            return False
        return query.origin == "usual" or all(values.dtype != object for values in query.request.values())

    def _called(self, function: Callable[..., object], example: Example) -> Batch:
        with running(f"verify.reference: on {_name(example)}, {self._verify.reference}"):
            reply = function(**self._arguments(example))
        try:
            return reply_arrays(reply)
        except (ValueError, codec.RequestError) as cause:
            raise InputError(
                f"verify.reference: {self._verify.reference} must return a value, or a dict of them by alias: {cause}."
            ) from cause

    def _arguments(self, example: Example) -> dict[str, object]:
        keys, request = self.evidence.request.keys, example.query.request
        return {alias: _as_argument(alias, values[0, ...]) for alias, values in request.items() if alias not in keys}

    def _judged(self, check: str, origin: str, replies: dict[Example, Batch]) -> Finding:
        claim = Claim(origin, dict, partial(_reply_from_source, self._interface), self._interface.head.selects)
        aligned = {}
        for example, theirs in replies.items():
            ours = claim.expected(example.query.request, example.answers)
            theirs = self._named(origin, theirs, ours)
            fault = _form_fault(theirs, ours)
            if fault:
                message = f"The export does not answer as {origin}: on {_name(example)}, {fault}."
                return error(f"{check}.other-form", message, "The likely stage is the head: check output and labels.")
            aligned[example] = {alias: _like(values, ours[alias]) for alias, values in theirs.items()}
        outputs = listing(dict.fromkeys(alias for reply in aligned.values() for alias in reply))
        differences = disagreements(self.evidence, claim, aligned, self._standard)
        if not differences:
            return ok(check, f"{outputs} as {origin} on {counted(len(aligned), 'request')}")
        message = (
            f"The export does not answer as {origin} on {len(differences)} of {counted(len(aligned), 'request')}. "
            f"On {_name(differences[0].example)}, {_contrast(differences[0])}."
        )
        return error(f"{check}.differs", message, likely_stage(differences, self._interface.request.front))

    def _named(self, origin: str, theirs: Batch, ours: Batch) -> Batch:
        """By the export's own aliases, without pass-through keys, and with masks as arrays of classes."""
        outputs = {alias: values for alias, values in ours.items() if alias not in self._interface.request.keys}
        if UNNAMED in theirs:
            theirs = {_only_output_like(origin, theirs[UNNAMED], outputs): theirs[UNNAMED]}
        if theirs.keys() - ours.keys() or not theirs.keys() & outputs.keys():
            raise InputError(
                f"{origin} replies with {listing(theirs)}, but the export's outputs are: {listing(outputs)}. "
                "Use those names, or rename an output in signature.aliases."
            )
        files = {alias: values.reshape(1) for alias, values in theirs.items() if _is_a_mask_file(values, ours[alias])}
        return {alias: theirs[alias] for alias in outputs if alias in theirs} | self._interface.comparable(files)


def _reply_from_source(interface: Interface, request: Batch, answers: Batch) -> Batch:
    return interface.comparable(interface.expected(interface.key, request, answers))


def _while_time_lasts(examples: list[Example]) -> Iterator[Example]:
    deadline = time.monotonic() + _SECONDS
    for count, example in enumerate(examples):
        if count >= _AT_LEAST and time.monotonic() > deadline:
            return
        yield example


def _as_argument(alias: str, values: np.ndarray) -> object:
    """As a client has it: a file as bytes, text as str, a lone number as Python's, and anything else as an array."""
    if values.dtype == object and not alias.endswith("_bytes") and codec.is_text(values):
        values = np.array(codec.to_json(values), object)
    return values.copy() if values.ndim else values.item()


def _only_output_like(origin: str, values: np.ndarray, outputs: Batch) -> str:
    """The output that a bare value stands for."""
    of_its_type = [alias for alias, each in outputs.items() if _sort_of(each) == _sort_of(values)]
    of_its_size = [alias for alias in of_its_type if outputs[alias].size == values.size]
    for fitting in (list(outputs), of_its_type, of_its_size):
        if len(fitting) == 1:
            return fitting[0]
    raise InputError(f"{origin} gives a bare value, but the export has {listing(outputs)}. Give a dict by alias.")


def _sort_of(values: np.ndarray) -> str:
    if values.dtype == object:
        return "text"
    return "floats" if is_float(values) else "whole numbers"


def _is_a_mask_file(theirs: np.ndarray, ours: np.ndarray) -> bool:
    return theirs.dtype == object and theirs.size == 1 and ours.dtype != object and theirs.item()[:4] == b"\x89PNG"


def _form_fault(theirs: Batch, ours: Batch) -> str | None:
    for alias, values in theirs.items():
        if (values.dtype == object) != (ours[alias].dtype == object):
            return f"its {alias} holds {_sort_of(ours[alias])}, and yours {_sort_of(values)}"
        if values.squeeze().shape != ours[alias].squeeze().shape:
            return f"its {alias} has shape {shape_text(ours[alias].shape[1:])}, and yours {shape_text(values.shape)}"
    return None


def _like(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
    return (theirs.astype(float) if is_float(ours) and not is_float(theirs) else theirs).reshape(ours.shape)


def _name(example: Example) -> str:
    """A made-up one has no place that the user could look up, so some of it is shown."""
    if example.query.origin == "sample":
        return example.query.name
    shown = (f"{alias}={_shown(values)}" for alias, values in example.query.request.items())
    return f"the made-up request {listing(shown, 3)}"


def _contrast(difference: Mismatch) -> str:
    alias = difference.outputs_off()[0]
    ours, theirs = difference.wanted[alias].ravel(), difference.found[alias].ravel()
    worst = int((gap(theirs, ours) if is_float(ours) else np.asarray(theirs != ours)).argmax())
    place = np.unravel_index(worst, difference.wanted[alias].shape)[1:]
    where = f"{alias}[{', '.join(map(str, place))}]" if ours.size > 1 else alias
    return f"{where} is {_shown(ours[worst : worst + 1])}, and yours is {_shown(theirs[worst : worst + 1])}"


def _shown(values: np.ndarray) -> str:
    def one(value: object) -> str:
        if isinstance(value, bytes):
            return f"{value.decode()!r:.40}" if codec.is_text(np.array(value, object)) else f"({len(value)} bytes)"
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    first = ", ".join(map(one, values.ravel()[:3].tolist()))
    return first if values.size == 1 else f"[{first}{', ...' if values.size > 3 else ''}]"
