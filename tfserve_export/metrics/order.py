"""Notice that another order of the labels would score clearly better."""

import math
from collections import Counter
from collections.abc import Iterator

_LEAST_SHARE = 2 / 3  # of the samples of the classes that move, which must then be right
_CLEARLY = 2  # standard errors


def better_order(pairs: Counter[tuple[int, int]]) -> dict[int, int]:
    """For each class of the model that should be renamed: the class whose name it should have.

    `pairs` counts the samples by the class that was answered and the class of their label.
    """
    moves: dict[int, int] = {}
    for ring in _rings(_likeliest_names(pairs)):
        gained = sum(pairs[move] for move in ring.items())
        lost = sum(pairs[each, each] for each in ring)
        labelled = sum(count for (_, label), count in pairs.items() if label in ring)
        # One sample of each class went into choosing its name, and so shows nothing.
        shown = gained - sum(bool(pairs[move]) for move in ring.items())
        if gained >= _LEAST_SHARE * labelled and shown - lost >= _CLEARLY * math.sqrt(max(shown + lost, 1)):
            moves |= ring
    return moves


def _likeliest_names(pairs: Counter[tuple[int, int]]) -> dict[int, int]:
    names: dict[int, int] = {}
    taken = set()
    for answered, labelled in sorted(pairs, key=lambda pair: (-pairs[pair], pair[0] != pair[1])):
        if answered not in names and labelled not in taken:
            names[answered] = labelled
            taken.add(labelled)
    return names


def _rings(names: dict[int, int]) -> Iterator[dict[int, int]]:
    """The groups of classes that hand their names round. A chain is closed with the one name that it leaves free."""
    left, taken = {answered: name for answered, name in names.items() if answered != name}, set(names.values())
    for start in sorted(left, key=lambda each: each in taken):
        ring, current = {}, start
        while current in left:
            ring[current] = left.pop(current)
            current = ring[current]
        if ring:
            yield ring if current == start else ring | {current: start}
