"""Made-up sequences of the lengths, and with the masks, that a pass says its rewrite must be tried on."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfserve_export.core.tensors import Batch
from tfserve_export.graph.analysis.stretch import free_axes, stretched
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network, SequenceTrials
from tfserve_export.graph.variety import Varied
from tfserve_export.study.evidence import Evidence, Example
from tfserve_export.study.examples import Query

_STRIDE = 4  # layers before the rewritten one may shorten a sequence, so each length is also tried this much longer
_HOLES = slice(1, None, 3), slice(0, None, 2), slice(2, -1)  # the steps that are masked


def with_sequences_tried(network: Network, evidence: Evidence, trials: SequenceTrials) -> Evidence:
    """The evidence, with the source's answers to those sequences. `network` is the source's, repaired."""
    evidence = replace(evidence, mask_values=trials.mask_values)
    return without_empty_sequences(network, evidence.extended(_queries(evidence, trials)))


def without_empty_sequences(network: Network, evidence: Evidence) -> Evidence:
    """Keras answers a made-up row that is too short to leave its loop any step, but the graph that it traces cannot."""
    first = evidence.examples[0]

    def is_shorter(example: Example) -> bool:
        return any(math.prod(shape) < math.prod(first.input_shapes[key]) for key, shape in example.input_shapes.items())

    shorter = [each for each in evidence.examples if each.query.origin != "sample" and is_shorter(each)]
    if not shorter or not network.of_type("TensorListStack"):
        return evidence
    unfit = set()
    with NetworkRunner(network) as run:
        for each in shorter:
            try:
                run(network.batching.feeds(evidence.model_inputs([each])))
            except RUN_ERRORS:
                unfit.add(each)
    return replace(evidence, examples=[each for each in evidence.examples if each not in unfit])


def _queries(evidence: Evidence, trials: SequenceTrials) -> list[Query]:
    """None for inputs that are text or files, whose own made-up rows vary in length and cannot hold a mask."""
    request = evidence.request
    sent = request.front.specs.values() if request.front else ()
    if any(spec.dtype == "string" for spec in sent):
        return []
    usual = [evidence.model_inputs([each]) for each in evidence.groups()[0] if each.query.origin != "extreme"]
    fullest = max(usual, key=lambda row: sum(map(np.count_nonzero, row.values())))
    rows = list(_varied(evidence, fullest, trials))
    if not rows:
        return []
    for_the_model = {alias: [Varied({alias: row[alias]}) for row in [fullest, *rows]] for alias in fullest}
    return [Query(each.values, "extreme", is_derived=True) for each in request.variety(for_the_model)]


def _varied(evidence: Evidence, row: Batch, trials: SequenceTrials) -> Iterator[Batch]:
    sequences = [alias for alias, values in row.items() if values.ndim > 1 and values.dtype != object]
    free = [alias for alias in sequences if 1 in free_axes(evidence.request.ports[alias])]
    lengths = sorted({*trials.lengths, *(_STRIDE * each for each in trials.lengths)}) if free else []
    resized = [row | {alias: stretched(row[alias], {1: length}) for alias in free} for length in lengths]
    mask_values = sorted(trials.mask_values) if sequences else []
    for value in mask_values:
        for each in [row, *resized[-1:]]:
            for holes in _HOLES:
                yield each | {alias: _masked(each[alias], holes, value) for alias in sequences}
    yield from resized


def _masked(values: np.ndarray, steps: slice, value: float) -> np.ndarray:
    masked = values.copy()
    masked[:, steps] = np.array(value).astype(values.dtype)
    return masked
