"""Run passes in order, and find the one at fault when the proof fails."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, Self

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import Finding, error, warning
from tfserve_export.graph.execute import RUN_ERRORS, reason
from tfserve_export.graph.network import Network
from tfserve_export.graph.reference import NetworkReference
from tfserve_export.passes.rule import Rule

log = logging.getLogger(__name__)
REPORT_IT = "Please report this as a bug."
# How a network's answers differ from the source's: an empty list where they do not. Raises where it does not run.
Disproof = Callable[[Network], list[str]]


@dataclass(frozen=True)
class Pass:
    name: str
    kind: Literal["repair", "exact", "lossy"]
    apply: Callable[[Network], Network]  # leaves its argument as it is
    has_fallback: bool = False  # whether a later pass does the same job more slowly
    statement: Callable[[NetworkReference], NetworkReference] | None = None  # what a lossy pass should change
    needs_float32: bool = False  # whether it would amplify bfloat16's rounding, or pays only without it
    widens_weights: bool = False  # whether it widens the range within a kernel's column, which rounding pays for

    @classmethod
    def of(cls, rule: type[Rule], *, needs_float32: bool = False, widens_weights: bool = False) -> Self:
        return cls(rule.name, rule.kind, rule.apply, needs_float32=needs_float32, widens_weights=widens_weights)

    @property
    def is_optional(self) -> bool:
        return self.kind == "exact" or self.has_fallback

    def __call__(self, network: Network) -> Network:
        start = time.perf_counter()
        result = self.apply(network).copy()
        result.prune()
        log.info("%s: %d nodes, after %.2f s", self.name, len(result.nodes), time.perf_counter() - start)
        return result


def run_passes(passes: Iterable[Pass], network: Network) -> Network:
    for each in passes:
        network = each(network)
    return network


class PassManager:
    def __init__(self, passes: Iterable[Pass], source: Network) -> None:
        passes = list(passes)
        self.lossy = [each for each in passes if each.kind == "lossy"]
        self.findings: list[Finding] = []
        self._source, self._faithful = source, [each for each in passes if each.kind != "lossy"]

    def faithful_network(self) -> Network:
        """The network after every pass but the lossy ones."""
        ((_, network),) = deque(self._stages(), maxlen=1)
        return network

    def repaired_network(self) -> Network:
        """The network after the first repairs alone, which let it run."""
        return run_passes(self._first_repairs(), self._source)

    def at_work(self) -> list[str]:
        """The names of the exact passes that change the network."""
        names, before = [], self._source
        for each, network in self._stages():
            if each.kind == "exact" and not network.computes_as(before):
                names.append(each.name)
            before = network
        return names

    def drop_culprit(self, disproof: Disproof) -> bool:
        """Drop the first pass after which answers are wrong. False if there is none; fails if it cannot be spared."""
        # A source may need several of the first repairs before it answers rightly, or runs at all.
        first_repairs = self._first_repairs()
        suspects: list[Pass] = []  # those that changed the network since it last answered rightly
        before, was_right = self._source, False
        for each, network in self._stages():
            if not network.computes_as(before):
                suspects.append(each)
            before = network
            if was_right and not suspects:
                continue
            faults = _faults(disproof, network)
            if not faults:
                suspects, was_right = [], True
            elif was_right or each not in first_repairs[:-1]:
                self._drop(suspects, "; ".join(faults))
                return True
        return False

    def _first_repairs(self) -> list[Pass]:
        return list(takewhile(lambda each: not each.is_optional, self._faithful))

    def _stages(self) -> Iterator[tuple[Pass, Network]]:
        network = self._source
        for each in list(self._faithful):
            try:
                network = each(network)
            except RUN_ERRORS as cause:
                self._drop([each], reason(cause))
            else:
                yield each, network

    def _drop(self, culprits: list[Pass], fault: str) -> None:
        names = " or ".join(f'"{each.name}"' for each in culprits)
        if not culprits or not all(each.is_optional for each in culprits):
            when = f"after the pass {names}" if culprits else "even before any pass"
            message = f"The export does not answer as its source {when}: {fault}."
            raise CheckFailed([error("parity.network-differs", message, REPORT_IT)])
        self._faithful = [each for each in self._faithful if each not in culprits]
        message = f"The pass {names} was left out, since the proof failed after it: {fault}."
        self.findings.append(
            warning("passes.left-out", message, f"The export is right without it, but slower. {REPORT_IT}")
        )


def _faults(disproof: Disproof, network: Network) -> list[str]:
    try:
        return disproof(network)
    except RUN_ERRORS as cause:
        return [reason(cause)]
