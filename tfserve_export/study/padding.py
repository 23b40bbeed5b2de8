"""Show that padding a text to the length of another does not change its answer."""

from collections.abc import Collection
from dataclasses import replace

from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, error, ok
from tfserve_export.core.phrases import counted
from tfserve_export.core.tensors import Batch
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner, reason
from tfserve_export.graph.network import Network
from tfserve_export.study.evidence import Evidence

_ROWS = 4  # here, with the most padding; parity then mixes the lengths of all examples
_REMEDY = (
    "If training padded every text to one length, set input.max_tokens to that, and input.pad=max_tokens. "
    "Otherwise the model needs a mask."
)


def with_padding_proved(network: Network, evidence: Evidence, tolerance: Tolerance) -> tuple[Evidence, list[Finding]]:
    """The evidence, whose request now knows which outputs have a value for each token."""
    front = evidence.request.front
    if not (front and front.tokens and front.longest):
        return evidence, []
    lengths = [each.input_shapes[front.tokens.alias][1] for each in evidence.examples]
    every_output = {alias: _token_axes(alias, evidence, lengths) for alias in network.outputs}
    axes = {alias: found for alias, found in every_output.items() if found}
    evidence = replace(evidence, request=replace(evidence.request, token_axes=axes))
    with NetworkRunner(network) as run:
        for row in (evidence.model_inputs([each]) for each in evidence.examples[:_ROWS]):
            alone = network.batching.answer(run, row)
            try:
                padded = network.batching.answer(run, front.padded(row, front.longest))
            except RUN_ERRORS as cause:
                raise InputError(
                    f"The model does not take {front.longest} tokens: {reason(cause)}. Lower input.max_tokens."
                ) from cause
            faults = tolerance.compare(actual=_cut_as(alone, padded, axes), expected=alone).faults
            if faults:
                message = f"Padding changes the answer to a text, so it would depend on its batch: {'; '.join(faults)}."
                raise CheckFailed([error("padding.changes-answer", message, _REMEDY)])
    return evidence, [ok("padding", f"a text padded to {counted(front.longest, 'token')} gets the same answer")]


def _token_axes(alias: str, evidence: Evidence, lengths: list[int]) -> tuple[int, ...]:
    if alias in evidence.batching.padded:  # a loop pads it
        return ()
    sizes_by_axis = zip(*(each.answers[alias].shape for each in evidence.examples), strict=True)
    return tuple(axis for axis, sizes in enumerate(sizes_by_axis) if list(sizes) == lengths and len(set(sizes)) > 1)


def _cut_as(alone: Batch, padded: Batch, per_token: Collection[str]) -> Batch:
    return padded | {alias: padded[alias][tuple(map(slice, alone[alias].shape))] for alias in per_token}
