"""Learn by trying a network how it takes its rows, and which inputs it runs on."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import error
from tfserve_export.core.phrases import listing
from tfserve_export.core.tensors import Batch, each_row
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.analysis.hints import gains_batch_axis
from tfserve_export.graph.analysis.sizing import USUAL_SIZE, Sizes, baked_batch_sizes, fitting_sizes, recurrent_sizes
from tfserve_export.graph.analysis.too_small import SizeCheck
from tfserve_export.graph.batching import Arrangement, Batching, Padding, rows_first
from tfserve_export.graph.examples import NothingRuns, OneRow, Trial, find_examples
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.graph import PASS_THROUGH
from tfserve_export.graph.network import Network
from tfserve_export.study.frames import with_several_frames

_MOST_BATCH_SIZES = 4
_COPIES = PASS_THROUGH | {"Cast", "EnsureShape"}


@dataclass(frozen=True)
class Probe:
    batching: Batching
    trial: Trial  # with a batch axis on every input and output
    like: Batch  # a row that it runs on, long enough for several frames where it gives any


def declared_batching(network: Network, choice: str | int) -> Batching:
    """What the inputs' shapes say, unless `choice`, which is `model.batch`, says otherwise."""
    if choice == "add":
        return Batching(1, frozenset(network.inputs))
    if isinstance(choice, int):
        return Batching(choice)
    single = {alias for alias in network.inputs if _is_one_example(network, alias)}
    leading = {alias: (network.input_shape(alias) or (None,))[0] for alias in network.inputs if alias not in single}
    fixed_sizes = set(leading.values()) - {None}
    if not single and len(fixed_sizes) <= 1:
        return Batching(next(iter(fixed_sizes), None))
    # The inputs disagree, so it takes one row, and a first axis of another size belongs to the example.
    return Batching(1, frozenset(single | {alias for alias, size in leading.items() if size not in (None, 1)}))


def declared_padding(network: Network, uneven: Collection[str]) -> dict[str, Padding]:
    """For the outputs that were ragged or sparse, and for what a CTC decoder gives."""

    def is_decoded(tensor: str) -> bool:
        made_dense = network[network.origin(tensor, _COPIES)].op == "SparseToDense"
        return made_dense and any(network[name].op.startswith("CTC") for name in network.ancestors([tensor]))

    found = [alias for alias, tensor in network.outputs.items() if alias in uneven or is_decoded(tensor)]
    return {alias: padding_for(network, alias) for alias in found}


def padding_for(network: Network, alias: str) -> Padding:
    """How to pad an output: with the value that the source itself pads with, where its graph shows one."""
    maker = network[network.origin(network.outputs[alias], _COPIES)]
    position = {"SparseToDense": 3, "RaggedTensorToTensor": 2}.get(maker.op)
    value = network.value(maker.input[position]) if position else None
    return Padding(value.item()) if value is not None and value.size == 1 else Padding()


def probe(network: Network, given: Batch, fixed: Collection[str] = ()) -> Probe:
    """Run the network on the `given` rows, making up the inputs that are not given.

    No request can change the size of the `fixed` inputs.
    """
    probes, failures = [], []
    with _WaryRunner(network) as runner:
        for batching in _possible_batchings(network):
            rows = _RowByRow(replace(network, batching=batching), runner)
            try:
                trial = find_examples(network, rows.ports, rows.answer, given, likely_sizes=rows.likely_sizes)
            except NothingRuns as cause:
                failures.append(str(cause))
                continue
            probes.append(rows.grown(trial, fixed, keeps_trial=bool(given)))
            if len(probes[-1].batching.stacked) < len(network.outputs):  # an output with a batch axis confirms it
                return probes[-1]
    if probes:
        return probes[0]
    if given:
        which, remedy = "these", "Check input.shape and the preprocessing."
    else:
        which, remedy = "made-up", "Give input.shape, real examples in verify.samples, or a fixed model.batch."
    raise InputError(f"The source model does not run on {which} inputs: {failures[0]}. {remedy}")


def _is_one_example(network: Network, alias: str) -> bool:
    """A scalar, or an image that the graph itself makes a batch of."""
    shape = network.input_shape(alias)
    return shape == () or (len(shape or ()) == 3 and gains_batch_axis(network, network.inputs[alias].tensor))


def _possible_batchings(network: Network) -> Iterator[Batching]:
    yield network.batching
    if network.batching.rows is None:
        yield from (replace(network.batching, rows=rows) for rows in baked_batch_sizes(network)[:_MOST_BATCH_SIZES])
    if network.batching.rows != 1 and not network.batching.time_major and _may_take_one_example(network):
        yield replace(network.batching, rows=1, unbatched=frozenset(network.inputs))


def _may_take_one_example(network: Network) -> bool:
    """Whether the first axis may be no batch at all, as in an input [784], or in an image of any size."""
    for port in network.inputs.values():
        is_vector = port.shape == (None,) and port.dtype != "string"
        is_image = port.shape in ((None, None, 1), (None, None, 3))
        if is_vector or is_image or not port.has_free_batch or gains_batch_axis(network, port.tensor):
            return True
    return False


class _WaryRunner(NetworkRunner):
    """Fails on an input that is too small for a convolution, as TensorFlow itself may not."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._sizes = SizeCheck(network)

    def __call__(self, batch: Mapping[str, np.ndarray], fetches: Mapping[str, str] = {}) -> Batch:
        answers = super().__call__(batch, fetches)
        if self._sizes.is_too_small(dict(batch)):
            raise ValueError("the input is smaller than the kernel of a convolution")
        return answers


class _RowByRow:
    """Answers a batch one row at a time, and notes which outputs come without a batch axis."""

    def __init__(self, network: Network, run: NetworkRunner) -> None:
        self._network, self._run = network, run
        self.batching, self.ports = network.batching, network.batched_inputs()

    def answer(self, batch: Batch) -> Batch:
        rows = self.batching.rows or 1
        results = [self._run(self.batching.feeds(row)) for row in each_row(batch)]
        arrangements = {alias: self._arrangement(values) for alias, values in results[0].items()}
        arranged = {alias: found for alias, found in arrangements.items() if found}
        first_axes = ((alias, values.shape[:1]) for each in results for alias, values in each.items())
        stacked = {alias for alias, size in first_axes if size != (rows,) and alias not in arranged}
        if stacked and rows > 1:
            raise ValueError(f"{min(stacked)} does not have one row for each of the {rows} that were fed")
        unruly = [alias for alias in results[0] if len({each[alias].ndim for each in results}) > 1]
        if unruly:
            message = f"The rank of {listing(unruly)} differs from example to example, so rows cannot share a reply."
            raise CheckFailed([error("rows.uneven-rank", message, "Name an earlier tensor in model.outputs.")])
        uneven = [alias for alias in results[0] if len({each[alias].shape for each in results}) > 1]
        padded = {alias: padding_for(self._network, alias) for alias in uneven} | dict(self._network.batching.padded)
        self.batching = replace(self.batching, stacked=frozenset(stacked), arranged=arranged, padded=padded)
        return self.batching.joined([self.batching.one_row_of(each) for each in results])

    def grown(self, trial: Trial, fixed: Collection[str], *, keeps_trial: bool) -> Probe:
        """What is known once the inputs are long enough for several frames."""
        as_tried = Probe(self.batching, trial, each_row(trial.inputs)[0])
        network = replace(self._network, batching=self.batching)
        longer = with_several_frames(network, self._run, trial.inputs, fixed)
        if not longer:
            return as_tried
        try:
            outputs = self.answer(longer)
        except RUN_ERRORS:
            return as_tried
        if not keeps_trial:
            trial = replace(trial, inputs=longer, outputs=outputs)
        return Probe(self.batching, trial, each_row(longer)[0])

    def _arrangement(self, values: np.ndarray) -> Arrangement | None:
        """Every row of the run was the same, so the right arrangement is the one in which they are."""
        rows = self.batching.rows or 1
        if rows == 1:
            is_time_major = self.batching.time_major and values.ndim > 1 and len(values) != 1 == values.shape[1]
            return "time-major" if is_time_major else None
        # A first axis of 1 is a batch of one, which shows that the input was one example.
        if values.shape[:1] in ((rows,), (1,)) and not self.batching.time_major:
            return None
        for arrangement in (None, *get_args(Arrangement)):
            with suppress(ValueError):
                arranged = rows_first(values, arrangement, rows)
                alike = {"rows": arranged[:1].repeat(rows, 0)}
                if arranged.ndim and not Tolerance().compare(actual={"rows": arranged}, expected=alike).faults:
                    return arrangement
        return None

    def likely_sizes(self, one_row: OneRow) -> Iterator[Sizes]:
        def shape_at(tensor: str, sizes: Sizes) -> tuple[int, ...]:
            try:
                shape = self._run(self.batching.feeds(one_row(sizes)), {tensor: tensor})[tensor].shape
            except RUN_ERRORS:
                return ()
            return shape[1:] if (self.batching.rows or 1) > 1 else shape

        yield from fitting_sizes(self._network, shape_at)
        yield USUAL_SIZE, USUAL_SIZE
        yield from recurrent_sizes(self._network)
