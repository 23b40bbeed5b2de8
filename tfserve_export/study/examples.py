"""The requests that a proof is made on: the user's samples, and made-up rows of every sort."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Literal

import numpy as np

from tfserve_export.config.schema import VerifySection
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Batch, each_row, joined, shapes_of
from tfserve_export.data.recorded import read_recorded
from tfserve_export.data.records import Record, sound_records, stacked
from tfserve_export.graph.analysis.too_small import SizeCheck
from tfserve_export.graph.examples import ROWS
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.graph.network import Network
from tfserve_export.graph.strings import made_up_jpeg
from tfserve_export.graph.variety import variety
from tfserve_export.images.decode import JPEG_MAGIC
from tfserve_export.signature.request import Request
from tfserve_export.study.probe import Probe

MAX_SAMPLES = 1024
_IMAGE_STARTS = JPEG_MAGIC, b"\x89PNG", b"GIF8", b"BM"
_PHOTO = 1536, 2048  # large enough for every reduced decoding scale


@dataclass(frozen=True)
class Query:
    """One row of a request."""

    request: Batch
    origin: Literal["sample", "usual", "extreme"]  # "usual" is made up to be like what the model was trained on
    name: str = "A made-up example"
    milder: Batch | None = None  # what to ask instead, if the source refuses it
    is_derived: bool = False  # whether it is made up, but has values from another row, which may be a sample


def samples(verify: VerifySection, request: Request, count: int = MAX_SAMPLES) -> Iterator[Query]:
    """The user's real rows: those of `verify.samples`, or else the requests of `verify.expected`."""
    reader = request.reader(verify.label_column)
    records: Iterable[Record] = ()
    if verify.samples:
        records = sound_records(reader, verify.samples)
    elif verify.expected:
        records = (each.request for each in read_recorded(verify.expected, reader))
    for record in islice(records, count):
        yield Query(stacked([record]), "sample", record.where)


def first_queries(verify: VerifySection, request: Request) -> list[Query]:
    """A few ordinary rows of one shape. Made-up ones lack the model's own inputs, which only trying it can supply."""
    if not (verify.samples or verify.expected):
        rows = request.examples()
        return [Query(row, "usual") for row in (each_row(rows) if rows else [])]
    first, *others = samples(verify, request, ROWS)
    return [first, *takewhile(lambda each: shapes_of(each.request) == shapes_of(first.request), others)]


def model_inputs(request: Request, queries: Sequence[Query]) -> Batch:
    rows = []
    for query in queries:
        try:
            rows.append(request.expected(query.request))
        except RUN_ERRORS as cause:
            raise InputError(
                f"{query.name} cannot be preprocessed: {reason(cause)}. Check it, and preprocess."
            ) from cause
    return request.joined(rows) if rows else {}


def completed(request: Request, queries: Sequence[Query], probe: Probe) -> list[Query]:
    """Fill in the inputs that the queries lack, with the values that the model was tried on."""
    given = joined([each.request for each in queries]) if queries else {}
    rows = each_row(request.completed(given, probe.trial.inputs))
    blanks = [Query({}, "usual")] * len(rows)
    return [replace(query, request=row) for query, row in zip(queries or blanks, rows, strict=True)]


def made_up(network: Network, request: Request, probe: Probe, ordinary: Batch) -> Iterator[Query]:
    """`ordinary` is a row that the source accepts."""
    with network.unchanged():
        for_the_model = {
            alias: variety(network, alias, port, probe.like[alias], probe.trial.sizes)
            for alias, port in request.ports.items()
        }
    sizes = SizeCheck(network)
    for row in request.variety(for_the_model):
        with suppress(*RUN_ERRORS):  # such a row is left out once it is asked
            if sizes.is_needed and sizes.is_too_small(network.batching.feeds(request.expected(row.values))):
                continue
        # Integers are often lengths or indices, so one that is out of range must not cost the other inputs their turn.
        integers = {alias: values for alias, values in ordinary.items() if values.dtype.kind in "iu"}
        milder = row.values | integers if 0 < len(integers) < len(ordinary) else None
        yield Query(row.values, "usual" if row.is_usual else "extreme", milder=milder)


def with_large_photos(ordinary: Batch) -> list[Query]:
    """For `optimize.fast_decode`, which leaves small images as they are."""
    firsts = {alias: values.flat[0] for alias, values in ordinary.items() if values.dtype == object}
    images = [alias for alias, first in firsts.items() if first.startswith(_IMAGE_STARTS) or first[8:12] == b"WEBP"]
    if not images:
        raise InputError("optimize.fast_decode needs a model that takes JPEGs. Set input=jpeg.")
    rng = np.random.default_rng(0)
    photos = [made_up_jpeg(rng, _PHOTO[0] // share, _PHOTO[1] // share) for share in (1, 1, 2)]
    return [
        Query(
            ordinary | {alias: np.full(ordinary[alias].shape, np.array(photo, object)) for alias in images},
            "usual",
            is_derived=True,
        )
        for photo in photos
    ]
