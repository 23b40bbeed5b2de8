"""What the source answers, recorded one row at a time from its reference."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import error
from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch, cycled, is_finite, joined, shapes_of
from tfserve_export.core.tolerance import is_float
from tfserve_export.data.records import bytes_in
from tfserve_export.graph.batching import Batching, NoBatchAxis, Padding
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.graph.reference import Nudge, Reference
from tfserve_export.signature.request import Request
from tfserve_export.study.examples import Query

log = logging.getLogger(__name__)
SECONDS = 10  # for the samples, and again for the made-up rows
_AT_LEAST = 8  # of each, however long they take
_MAX_BYTES = 256_000_000


@dataclass(frozen=True, eq=False)
class Example:
    query: Query
    answers: Batch  # the model's outputs, for that one row
    input_shapes: dict[str, tuple[int, ...]]  # of what the model was fed


@dataclass(frozen=True)
class Evidence:
    examples: list[Example]
    reference: Reference
    batching: Batching  # the reference's
    request: Request
    mask_values: frozenset[float] = frozenset()  # which mark a step of an input as masked
    _nudged: dict[tuple[int, Example], Batch | None] = field(default_factory=dict)

    @property
    def served_batching(self) -> Batching:
        """How the answers to several rows make one batch."""
        per_token = dict.fromkeys(self.request.token_axes, Padding(has_lengths=False))
        return replace(self.batching, padded={**self.batching.padded, **per_token})

    def groups(self) -> list[list[Example]]:
        """The examples that can share a batch, with the first example first."""
        groups, padded = defaultdict(list), self.served_batching.padded
        for each in self.examples:
            even = {alias: values for alias, values in each.answers.items() if alias not in padded}
            groups[shapes_of(each.query.request), shapes_of(even)].append(each)
        return list(groups.values())

    def ordinary(self, count: int) -> list[Example]:
        """The first few, which can share a batch. Where there are samples, no made-up row is among them."""
        first, *others = self.groups()[0]
        return [first, *(each for each in others if each.query.origin == first.query.origin)][:count]

    def ordinary_request(self) -> Batch:
        rows = [each.query.request for each in self.ordinary(ROWS)]
        return cycled(joined(rows), max(len(rows), 2))

    def answers_to_all(self, queries: Sequence[Query]) -> list[Example]:
        """The source's answer to each query. Raises InputError where it has none."""
        examples = []
        with self.reference.running() as run:
            for query in queries:
                try:
                    examples.append(_example(run, self.batching, self.request, query))
                except RUN_ERRORS as cause:
                    raise InputError(f"The model does not take {query.name}: {reason(cause)}.") from cause
        return examples

    def publishable(self, *, with_samples: bool) -> list[Example]:
        """A few that can share a batch, and hold nothing of a sample unless those are wanted. There may be none."""
        if with_samples or self.examples[0].query.origin != "sample":
            return self.ordinary(ROWS)
        for origin in ("usual", "extreme"):
            for group in self.groups():
                own = [each for each in group if each.query.origin == origin and not each.query.is_derived]
                if own:
                    return own[:ROWS]
        return []

    def extended(self, queries: Sequence[Query]) -> "Evidence":
        """Add the source's answers to further queries."""
        if not queries:
            return self
        examples = list(self.examples)
        with self.reference.running() as run, suppress(NoBatchAxis):
            examples += _answered(run, self.batching, self.request, queries)
        return replace(self, examples=examples)

    def model_inputs(self, examples: Sequence[Example]) -> Batch:
        return self.request.expected_together([each.query.request for each in examples])

    def answered_by(self, reference: Reference, request: Request) -> "Evidence":
        """The same queries, put to a network that takes any batch."""
        batching = Batching(
            padded={alias: replace(each, has_lengths=False) for alias, each in self.batching.padded.items()}
        )
        with reference.running() as run:
            examples = [_example(run, batching, request, each.query) for each in self.examples]
        return Evidence(examples, reference, batching, request, self.mask_values)

    def nudged(self, draw: int, size: float, examples: Iterable[Example]) -> dict[Example, Batch]:
        """The answers once every weight and input has moved at random, by up to `size` times itself."""
        examples = list(examples)
        missing = [each for each in examples if (draw, each) not in self._nudged]
        if missing:
            with self.reference.running(_nudge(draw, size)) as run:
                for each in missing:
                    self._nudged[draw, each] = self._nudged_answer(run, each, _nudge(draw, size))
        answered = {each: self._nudged[draw, each] for each in examples}
        return {each: answers for each, answers in answered.items() if answers}

    def _nudged_answer(self, run: Runner, example: Example, nudge: Nudge) -> Batch | None:
        inputs = self.model_inputs([example])
        for alias in [alias for alias, values in inputs.items() if is_float(values)]:
            # A mask's value that moved would unmask its step, and so excuse any fault in the masking.
            is_mask = np.isin(inputs[alias], np.array([*self.mask_values], inputs[alias].dtype))
            inputs[alias] = np.where(is_mask, inputs[alias], nudge(inputs[alias]))
        try:
            answers = self.batching.answer(run, inputs)
        except RUN_ERRORS:
            return None
        return answers if shapes_of(answers) == shapes_of(example.answers) and is_finite(answers) else None


def gather(
    references: Iterable[Reference],
    batching: Batching,
    request: Request,
    first: Sequence[Query],
    *more: Iterable[Query],
) -> Evidence:
    """Ask the first of the references that runs. Each of `more` is asked for as long as its time lasts.

    Raises NoBatchAxis where an example shows that an output's first axis is not that of the rows.
    """
    cause = "it has no reference"
    for reference in references:
        try:
            with reference.running() as run:
                examples = [_example(run, batching, request, each) for each in first]
                for queries in more:
                    examples += _answered(run, batching, request, queries)
        except RUN_ERRORS as failure:
            if _shows_frames(failure, batching):
                raise
            cause = reason(failure)
            log.info("The source does not run as %s: %s", reference.description, cause)
        else:
            return Evidence(examples, reference, batching, request)
    raise CheckFailed(
        [error("parity.no-reference", f"The source cannot be asked: {cause}.", "Please report this as a bug.")]
    )


def _example(run: Runner, batching: Batching, request: Request, query: Query) -> Example:
    inputs = request.expected(query.request)
    return Example(query, batching.answer(run, inputs), {alias: values.shape for alias, values in inputs.items()})


def _answered(run: Runner, batching: Batching, request: Request, queries: Iterable[Query]) -> Iterator[Example]:
    """Those that the source has a finite answer to. The rest are outside of what it was built for."""
    deadline, held = time.monotonic() + SECONDS, 0
    for count, query in enumerate(queries, 1):
        for row in filter(None, (query.request, query.milder)):
            is_derived = query.is_derived or row is query.milder
            try:
                example = _example(
                    run, batching, request, replace(query, request=row, milder=None, is_derived=is_derived)
                )
            except (*RUN_ERRORS, InputError) as cause:
                if _shows_frames(cause, batching):
                    raise
                log.info("%s is left out: %s", query.name, reason(cause))
                continue
            if is_finite(example.answers):
                held += sum(map(bytes_in, (*row.values(), *example.answers.values())))
                yield example
                break
        if count >= _AT_LEAST and (time.monotonic() > deadline or held > _MAX_BYTES):
            return


def _shows_frames(failure: Exception, batching: Batching) -> bool:
    """Whether a single row got several, or none. That is an answer, and no refusal of the row."""
    if not isinstance(failure, NoBatchAxis):
        return False
    # Sparse ops drop an empty row from the end of a free batch, which says nothing of frames.
    return batching.rows == 1 or (batching.rows is None and not failure.is_empty)


def _nudge(seed: int, size: float) -> Nudge:
    rng = np.random.default_rng(seed)

    def nudge(values: np.ndarray) -> np.ndarray:
        if not is_float(values) or values.dtype.kind == "c" or np.array_equal(values, np.round(values)):
            return values  # whole numbers may be ids, and rounding leaves them alone
        return np.asarray(values + values * (size * (2 * rng.random(values.shape, np.float32) - 1)), values.dtype)

    return nudge
