"""Decide whether rows may share a run of the source."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error, ok, warning
from tfserve_export.core.tensors import LENGTHS, Batch, cycled, each_row, row_count, shapes_of, take
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.batching import Batching, length_of
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network
from tfserve_export.graph.rows import why_rows_may_mix
from tfserve_export.passes.batch.arrange import put_rows_first
from tfserve_export.study.evidence import Evidence, Example
from tfserve_export.study.probe import padding_for


def settled_batching(network: Network, evidence: Evidence, choice: str | int) -> Batching:
    """The evidence's batching, with the reason why rows may mix, if any. `choice` is `model.batch`."""
    batching = evidence.batching
    if batching.rows == 1 or batching.stacked or batching.padded:
        return batching
    if choice == "loop":
        return replace(batching, mixing="model.batch is loop")
    if choice == "free":
        return batching
    network = put_rows_first(replace(network, batching=batching))
    return replace(batching, mixing=why_rows_may_mix(network, usual_inputs(evidence), batching.rows))


def require_rows_apart(
    network: Network, evidence: Evidence, cause: str | None, choice: str | int, tolerance: Tolerance
) -> None:
    """Refuse a model that means something by its batch, as batch norm in training mode does. A loop would hide that."""
    batching = evidence.batching
    if batching.rows == 1 or batching.stacked or batching.padded or choice == "loop":
        return
    if not (cause or choice == "free") or is_made_for_one_row(network):
        return
    network = put_rows_first(replace(network, batching=batching))
    faults = faults_in_a_batch(network, usual_inputs(evidence), tolerance)
    if faults:
        because = f", since {cause}" if cause else ""
        message = f"A row's answer in a batch is not the one that it gets alone{because}: {'; '.join(faults)}."
        remedy = (
            "If the first axis is no batch, as in one example of [steps, features], set model.batch=add. "
            "If the model is meant to see one row at a time, set model.batch=loop. "
            "Is batch norm in training mode? Bind its switch in model.constants."
        )
        raise CheckFailed([error("rows.mixed", message, remedy)])


def is_made_for_one_row(network: Network) -> bool:
    """TensorFlow's tools for phones put ops into a graph whose results depend on the other rows of a batch."""
    return bool(network.of_type("FusedResizeAndPadConv2D", "RequantizationRange"))


def usual_inputs(evidence: Evidence) -> Batch:
    return evidence.model_inputs([each for each in evidence.groups()[0] if each.query.origin != "extreme"][:ROWS])


def rows_findings(source: Batching, served: Network, choice: str | int) -> list[Finding]:
    if choice == "free":
        message = "With model.batch=free, only the examples say that rows do not affect each other."
        return [warning("batch.unproved", message, "Leave it out to have that followed through the graph.")]
    runs_in_a_loop = any("each_row" in name for name in served.nodes)
    if source.mixing and source.rows is None and choice != "loop" and runs_in_a_loop:
        message = f"The source takes batches, but the export runs their rows one by one, since {source.mixing}."
        return [
            warning("batch.looped", message, "That is slower. If you know that rows stay apart, set model.batch=free.")
        ]
    return [ok("batch", "no op lets the rows of a batch affect each other")]


def faults_in_a_batch(network: Network, inputs: Batch, tolerance: Tolerance) -> list[str] | None:
    """How rows differ together from what they are alone. None where the network does not take them together."""
    batching = network.batching
    count = min(row_count(inputs), batching.rows or ROWS)
    inputs, size = take(inputs, slice(count)), batching.rows or count
    with NetworkRunner(network) as run:
        alone = batching.joined([batching.answer(run, row) for row in each_row(inputs)])
        try:
            together = run(cycled(inputs, size))
        except RUN_ERRORS:
            return None
    if any(values.shape[:1] != (size,) for values in together.values()) or shapes_of(together) != shapes_of(alone):
        return None
    return tolerance.compare(actual=take(together, slice(count)), expected=alone).faults


def with_uneven_outputs_padded(network: Network, evidence: Evidence) -> Evidence:
    """Where only later examples show an output's size to depend on the row."""
    first: dict[object, Batch] = {}
    uneven_axes: dict[str, set[int]] = defaultdict(set)
    examples = evidence.examples if len(evidence.groups()) > 1 else []
    for each in examples:
        like = first.setdefault(tuple(sorted(each.input_shapes.items())), each.answers)
        for alias, values in each.answers.items():
            is_new = alias not in evidence.batching.padded
            if is_new and values.shape != like[alias].shape and values.ndim == like[alias].ndim:
                uneven_axes[alias].update(np.flatnonzero(np.not_equal(values.shape, like[alias].shape)))
    if not uneven_axes:
        return evidence
    # One length says how much of a list is real, but not of an image, whose size its sender knows.
    lists = [alias for alias, axes in uneven_axes.items() if axes == {1}]
    padded = {alias: replace(padding_for(network, alias), has_lengths=alias in lists) for alias in uneven_axes}
    examples = [
        replace(each, answers=each.answers | {alias + LENGTHS: length_of(each.answers[alias]) for alias in lists})
        for each in evidence.examples
    ]
    batching = replace(evidence.batching, padded={**evidence.batching.padded, **padded})
    return replace(evidence, examples=examples, batching=batching)


def without_rows_that_break_a_batch(network: Network, evidence: Evidence) -> Evidence:
    """A row may run alone and yet fail the source's own batch, as one does whose sparse weights are all zero."""
    if not evidence.batching.is_free or not network.of_type("Where"):
        return evidence
    first, *others = evidence.groups()[0]
    with NetworkRunner(network) as run:

        def runs_beside_the_first(example: Example) -> bool:
            try:
                run(evidence.model_inputs([first, first, example]))
            except RUN_ERRORS:
                return False
            return True

        unfit = {each for each in others if not runs_beside_the_first(each)} if runs_beside_the_first(first) else set()
    return replace(evidence, examples=[each for each in evidence.examples if each not in unfit])
