"""Pair a layer's variables with the arrays of an HDF5 file by their names.

The file lists the trainable weights of a nested model first, so its order depends on what was frozen when it was saved.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from tfserve_export.sources.formats.keras.old.hdf5 import NamedArray

_NUMBERED = re.compile(r"(?P<stem>.*?)(_(?P<number>\d+))?")
_Family = list[tuple[list[int], int]]  # the numbers in each name and its place in the list, in the order of the numbers


def in_stored_order(variables: list[Any], stored: list[NamedArray]) -> list[Any] | None:
    """Put the variables in the order of the arrays, by their names. None where the names do not tell."""
    ours = [getattr(each, "path", None) or getattr(each, "name", "") for each in variables]
    theirs = [name for name, _ in stored]
    for scopes in (slice(None), slice(-3, None), slice(-2, None)):  # the outer ones depend on how it was first called
        places = _paired(_families(ours, scopes), _families(theirs, scopes))
        if places:
            return [variables[places[index]] for index in range(len(stored))]
    return None


def is_out_of_order(stored: list[NamedArray]) -> bool:
    """Whether arrays of one shape come in another order than their layers were made in, as a frozen layer's do."""
    for family in _families([name for name, _ in stored], slice(-2, None)).values():
        last_by_shape: dict[tuple[int, ...], int] = {}
        for _, place in family:
            shape = stored[place][1].shape
            if place < last_by_shape.get(shape, 0):
                return True
            last_by_shape[shape] = place
    return False


def _families(names: list[str], scopes: slice) -> dict[tuple[str, ...], _Family]:
    """Names that differ only in the numbers that Keras appends."""
    families = defaultdict(list)
    for place, name in enumerate(names):
        parts = list(filter(None, map(_NUMBERED.fullmatch, name.removesuffix(":0").split("/")[scopes])))
        families[tuple(part["stem"] for part in parts)].append(([int(part["number"] or 0) for part in parts], place))
    return {stems: sorted(members) for stems, members in families.items()}


def _paired(ours: dict[tuple[str, ...], _Family], theirs: dict[tuple[str, ...], _Family]) -> dict[int, int] | None:
    """Our place for each of theirs. Keras counts on from the layers made before, so the numbers may be shifted."""
    if ours.keys() != theirs.keys():
        return None
    places: dict[int, int] = {}
    for stems, family in ours.items():
        if len(family) != len(theirs[stems]) or len({tuple(numbers) for numbers, _ in family}) != len(family):
            return None
        pairs = list(zip(family, theirs[stems], strict=True))
        if len({tuple(np.subtract(our[0], their[0])) for our, their in pairs}) > 1:
            return None
        places |= {their[1]: our[1] for our, their in pairs}
    return places
