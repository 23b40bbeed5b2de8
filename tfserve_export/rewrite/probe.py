"""Learn how a source network takes its rows, and record its answers before anything is rewritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfserve_export.errors import CheckFailed, InputError
from tfserve_export.findings import error
from tfserve_export.graph.examples import NothingRuns, OneRow, Trial, find_examples
from tfserve_export.graph.execute import RUN_ERRORS, Runner
from tfserve_export.graph.hints import gains_batch_axis, implied_shape
from tfserve_export.graph.network import Network
from tfserve_export.graph.sizing import USUAL_SIZE, Sizes, baked_batch_sizes, fitting_sizes, recurrent_sizes
from tfserve_export.phrases import listing
from tfserve_export.tensors import Batch, Port, cycled, joined, row_count, take

_MOST_BATCH_SIZES = 4


@dataclass(frozen=True)
class Layout:
    rows: int | None  # how many rows a run takes; None for any number
    unbatched: frozenset[str] = frozenset()  # the inputs that hold one example, with no batch axis

    def ports(self, network: Network) -> dict[str, Port]:
        """The network's inputs as they are once each has a free batch axis."""
        ports = {}
        for alias, port in network.inputs.items():
            shape = implied_shape(network, port.tensor) if port.shape is None else port.shape
            ports[alias] = replace(port, shape=None if shape is None else (None, *shape[alias not in self.unbatched :]))
        return ports


@dataclass(frozen=True)
class Probe:
    layout: Layout
    trial: Trial  # with a batch axis on every input and output
    stacked: frozenset[str]  # the outputs to which the source gives no batch axis


def declared_layout(network: Network, batch: str | int = "auto") -> Layout:
    """What the inputs' shapes say, or what `model.batch` says instead."""
    if batch == "add":
        return Layout(1, frozenset(network.inputs))
    if isinstance(batch, int):
        return Layout(batch)
    leading = {}
    for alias, port in network.inputs.items():
        shape = implied_shape(network, port.tensor) if port.shape is None else port.shape
        is_one_image = shape is not None and len(shape) == 3 and gains_batch_axis(network, port.tensor)
        if shape != () and not is_one_image:
            leading[alias] = shape[0] if shape else None
    fixed = set(leading.values()) - {None}
    if len(leading) == len(network.inputs) and len(fixed) <= 1:
        return Layout(next(iter(fixed), None))
    return Layout(1, frozenset(alias for alias in network.inputs if leading.get(alias, 0) not in (None, 1)))


def probe(network: Network, layout: Layout, given: Batch) -> Probe:
    """Run the network on `given` rows, making up the inputs that are not given."""
    probes, failures = [], []
    with Runner(network) as runner:
        for candidate in _candidates(network, layout):
            source, ports = _RowByRow(network, runner, candidate), candidate.ports(network)
            try:
                trial = find_examples(network, ports, source, given, likely_sizes=source.likely_sizes)
            except NothingRuns as cause:
                failures.append(str(cause))
                continue
            probes.append(Probe(candidate, trial, frozenset(source.stacked)))
            if len(source.stacked) < len(network.outputs):
                return probes[-1]
    if probes:
        return probes[0]
    if given:
        which, remedy = "these", "Check input.shape and the preprocessing."
    else:
        which, remedy = "made-up", "Give input.shape, real examples in verify.samples, or a fixed model.batch."
    raise InputError(f"The source model does not run on {which} inputs: {failures[0]}. {remedy}")


def _candidates(network: Network, declared: Layout) -> Iterator[Layout]:
    yield declared
    if declared.rows is None:
        yield from (Layout(rows) for rows in baked_batch_sizes(network)[:_MOST_BATCH_SIZES])
    if declared.rows != 1 and _may_take_one_example(network):
        yield Layout(1, frozenset(network.inputs))


def _may_take_one_example(network: Network) -> bool:
    """Whether the first axis may be no batch at all, as in an input [784], or in an image of any size."""
    for port in network.inputs.values():
        is_open = port.shape is None or (port.shape == (None,) and port.dtype != "string")
        if is_open or not port.has_free_batch or port.shape in ((None, None, 1), (None, None, 3)):
            return True
    return any(gains_batch_axis(network, port.tensor) for port in network.inputs.values())


class _RowByRow:
    """Answers a batch in as few rows at a time as the source allows, so that rows cannot affect each other."""

    def __init__(self, network: Network, run: Runner, layout: Layout) -> None:
        self._network, self._run, self._rows, self._unbatched = network, run, layout.rows or 1, layout.unbatched
        self.stacked: set[str] = set()

    def __call__(self, batch: Batch) -> Batch:
        count = row_count(batch)
        chunks = [self._answer(take(batch, slice(start, start + self._rows))) for start in range(0, count, self._rows)]
        self.stacked = {alias for chunk in chunks for alias in chunk if chunk[alias].shape[:1] != (self._rows,)}
        if self.stacked and self._rows > 1:
            raise ValueError(f"{min(self.stacked)} does not have one row for each of the {self._rows} that were fed")
        if ragged := [alias for alias in chunks[0] if len({chunk[alias].shape for chunk in chunks}) > 1]:
            message = f"The shape of {listing(ragged)} differs from example to example, so rows cannot be kept apart."
            remedy = "Name an earlier tensor in model.outputs, such as the logits, and decode them in the client."
            raise CheckFailed([error("rows", message, remedy)])
        rows = [chunk | {alias: chunk[alias][np.newaxis] for alias in self.stacked} for chunk in chunks]
        return take(joined(rows), slice(count))

    def likely_sizes(self, one_row: OneRow) -> Iterator[Sizes]:
        def shape_at(tensor: str, sizes: Sizes) -> tuple[int, ...]:
            try:
                shape = self._answer(one_row(sizes), {tensor: tensor})[tensor].shape
            except RUN_ERRORS:
                return ()
            return shape[1:] if self._rows > 1 else shape

        yield from fitting_sizes(self._network, shape_at)
        yield USUAL_SIZE, USUAL_SIZE
        yield from recurrent_sizes(self._network)

    def _answer(self, chunk: Batch, fetches: dict[str, str] = {}) -> Batch:
        padded = cycled(chunk, self._rows)
        return self._run(padded | {alias: padded[alias][0, ...] for alias in self._unbatched}, fetches)
