"""Turn a source network into the fastest one that provably answers as it does."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from tfserve_export.compare import Tolerance
from tfserve_export.config.schema import Config
from tfserve_export.errors import CheckFailed
from tfserve_export.findings import error
from tfserve_export.graph.execute import RUN_ERRORS, Runner, reason
from tfserve_export.graph.network import Network
from tfserve_export.optimize import optimize
from tfserve_export.optimize.spectral import convolve_spectrally
from tfserve_export.rewrite import dropout
from tfserve_export.rewrite.batch import batched_variants, looped_variant
from tfserve_export.rewrite.probe import Probe
from tfserve_export.rewrite.retired import replace_retired
from tfserve_export.tensors import row_count, take

# TensorFlow's tools for phones put these into a graph, and their results depend on the other rows of a batch.
_MADE_FOR_ONE_ROW = ("FusedResizeAndPadConv2D", "RequantizationRange")


def servable(network: Network, probe: Probe, config: Config) -> Network:
    """This uses `network` up, so that weights which a pass replaces are freed."""
    dropout.remove_disabled(network)
    replace_retired(network)
    if config.optimize.rewrite:
        optimize(network)
    faults: list[str] = []
    for candidate in _with_free_batch(network, probe, loop=config.model.batch == "loop"):
        if config.optimize.rewrite:
            convolve_spectrally(candidate)  # only now, as it moves the batch axis from where it is looked for
        if not (faults := disproof(candidate, probe, config.verify.tolerance)):
            return candidate
    message = f"A row's answer in a batch is not the answer that the source gives it alone: {'; '.join(faults)}."
    remedy = (
        "Is batch norm in training mode? Bind its switch in model.constants. "
        "If the model is meant to see one row at a time, set model.batch=loop."
    )
    raise CheckFailed([error("rows", message, remedy)])


def disproof(network: Network, probe: Probe, tolerance: Tolerance) -> list[str]:
    """How the network's answers differ from the source's: on all rows, on one alone, and at each threshold."""
    count = row_count(probe.trial.inputs)
    batches = [np.arange(size) % count for size in (count, *network.batch_thresholds)] + [np.array([count - 1])]
    try:
        with Runner(network) as run:
            for rows in batches:
                actual, expected = run(take(probe.trial.inputs, rows)), take(probe.trial.outputs, rows)
                if faults := tolerance.compare(actual=actual, expected=expected).faults:
                    return faults
    except RUN_ERRORS as cause:
        return [reason(cause)]
    return []


def _with_free_batch(network: Network, probe: Probe, *, loop: bool) -> Iterator[Network]:
    if probe.layout.rows is None and not probe.stacked and not loop:
        yield network.copy()
        if _takes_batches(network, probe) and not network.of_type(*_MADE_FOR_ONE_ROW):
            return  # so its rows affect each other, which a loop would hide
    if not loop:
        with suppress(*RUN_ERRORS):  # a guess that does not even import
            yield from batched_variants(network, probe)
    yield looped_variant(network, probe)


def _takes_batches(network: Network, probe: Probe) -> bool:
    try:
        with Runner(network) as run:
            answers = run(probe.trial.inputs)
    except RUN_ERRORS:
        return False
    return all(answers[alias].shape == values.shape for alias, values in probe.trial.outputs.items())
