"""Steer a run into the sides of branches, and the bodies of loops, that the example does not reach by itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from tfserve_export.graph.rows.marks import Marked, mixes_rows

Site = tuple[str, str]  # a function's name, which is empty at the top level, and a node in it
Forced = Mapping[Site, int]


@dataclass
class Sides:
    """What one run is made to take, and what it passes by."""

    forced: Forced = field(default_factory=dict)
    sizes_vary: bool = False  # whether an input leaves a size free, so that a test of sizes can go either way
    taken: set[tuple[Site, int]] = field(default_factory=set)
    possible: set[tuple[Site, int]] = field(default_factory=set)  # the sides in which rows could meet

    def of_branch(self, site: Site, condition: Marked, operands: Iterable[Marked], side: int, count: int = 2) -> int:
        """The side to take, where the condition says `side`."""
        side = self.forced.get(site, side)
        self.taken.add((site, side))
        if self._can_turn(condition) and mixes_rows(reduce(or_, (each.all_marks for each in operands), 0)):
            self.possible.update((site, each) for each in range(count))
        return side

    def goes_on(self, site: Site, condition: Marked) -> bool:
        """Whether a loop takes another turn. One that is forced takes at least one."""
        if self._can_turn(condition):
            self.possible.add((site, 1))
        if condition.value or (site in self.forced and (site, 1) not in self.taken):
            self.taken.add((site, 1))
            return True
        return False

    def _can_turn(self, condition: Marked) -> bool:
        return self.sizes_vary or bool(condition.all_marks)
