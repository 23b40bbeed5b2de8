"""Tables to prove a transformer on: usual values, missing ones, unknown categories and outliers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfserve_export.signature.transformers.base import Domain

_FEWEST_TABLES, _MOST_TABLES = 16, 64  # of usual values; columns with more categories get an even spread of them
_FACTORS = 10, 1000, -1, -10
MadeUpTable = tuple[dict[int, np.ndarray], bool]  # its columns by their places, and whether it is like training's


def made_up_tables(domains: Mapping[int, Domain], rows: int) -> list[MadeUpTable]:
    """Each has that many rows. Text is bytes, as a request holds it."""
    rng = np.random.default_rng(0)
    count = int(np.clip(max(len(each.usual) for each in domains.values()), _FEWEST_TABLES, _MOST_TABLES))
    drawn = {}
    for place, domain in domains.items():
        spread = np.linspace(0, len(domain.usual) - 1, min(count * rows, len(domain.usual))).round().astype(int)
        drawn[place] = rng.permutation(np.resize(domain.usual[spread], count * rows)).reshape(count, rows)
    usual = [{place: values[index] for place, values in drawn.items()} for index in range(count)]
    tables = [(table, True) for table in usual]

    odd = {place: _odd_values(domain) for place, domain in domains.items()}
    for turn in range(max(map(len, odd.values()))):
        having = [place for place, values in odd.items() if turn < len(values)]
        for places in (having, having[::2]):
            changed = {place: _with_first(usual[turn][place], odd[place][turn]) for place in places}
            tables.append((usual[turn] | changed, True))

    means = {place: each.usual.mean() for place, each in domains.items() if not each.is_category}
    if means:
        for table, factor in zip(usual, _FACTORS, strict=False):
            stretched = {place: mean + (table[place] - mean) * factor for place, mean in means.items()}
            tables.append((table | stretched, False))
    return [({place: _encoded(values) for place, values in table.items()}, is_usual) for table, is_usual in tables]


def _odd_values(domain: Domain) -> list[Any]:
    values = list(domain.markers)
    if domain.takes_missing:
        values.append("" if domain.is_text else np.nan)
    if domain.takes_unknown and domain.usual.dtype != bool:
        values.append("never seen" if domain.is_text else domain.usual.max() + 1)
    return values


def _with_first(values: np.ndarray, first: Any) -> np.ndarray:
    return np.array([first, *values[1:]], values.dtype)


def _encoded(values: np.ndarray) -> np.ndarray:
    return np.array([text.encode() for text in values], object) if values.dtype == object else values
