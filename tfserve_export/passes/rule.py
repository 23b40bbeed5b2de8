"""Passes that look for a pattern and rewrite it, and the one loop that applies them."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import listing
from tfserve_export.graph.network import Network
from tfserve_export.passes.patterns import View

log = logging.getLogger(__name__)
Plan = TypeVar("Plan")


class LeftAlone(Exception):
    """A match fails one of its rule's conditions. The message says which, and is logged under `-v`."""


class Rule(ABC, Generic[Plan]):
    """One rewrite of a network: a pattern, the conditions on a match, and what replaces it.

    `check` hands `rewrite` a plan, which holds whatever it worked out about the match. An instance serves one
    application: `network` is the copy to edit, and `view` knows the readers and shapes from before the first edit.
    """

    name: ClassVar[str]  # as reports and `optimize.skip` spell it
    kind: ClassVar[Literal["repair", "exact"]] = "exact"
    needs_plain_nodes: ClassVar[bool] = True  # see `View.is_plain`

    def __init__(self, network: Network) -> None:
        self.network = network
        self.view = View(network)

    @abstractmethod
    def pattern(self) -> Iterable[NodeDef]:
        """One node of each match."""

    @abstractmethod
    def check(self, node: NodeDef) -> Plan:
        """Plan the rewrite of a match, or raise `LeftAlone`. This must not edit the network."""

    @abstractmethod
    def rewrite(self, node: NodeDef, plan: Plan) -> None:
        """Edit the network. The node that gives the match's result keeps its name, so that its readers need no edit."""

    @abstractmethod
    def report(self, plans: list[Plan]) -> str:
        """A sentence for the export's report, given the plans that were carried out. There is at least one."""

    @classmethod
    def apply(cls, network: Network) -> Network:
        """A copy of the network, in which every match that meets the conditions is rewritten."""
        rule = cls(network.copy())
        plans: list[Plan] = []
        left_alone = defaultdict(list)
        for node in list(rule.pattern()):
            try:
                if cls.needs_plain_nodes and not rule.view.is_plain(node):
                    raise LeftAlone("it is under control flow, or is not on float32 with channels last")
                plan = rule.check(node)
            except LeftAlone as reason:
                left_alone[str(reason)].append(node.name)
            else:
                rule.rewrite(node, plan)
                plans.append(plan)
        for why, names in left_alone.items():
            log.info("%s: left %s alone, as %s", cls.name, listing(names), why)
        if plans:
            notes = rule.network.repairs if cls.kind == "repair" else rule.network.optimizations
            notes.append(rule.report(plans))
        return rule.network

    # Conditions that several rules share

    def constant_kernel(self, node: NodeDef) -> np.ndarray:
        kernel = self.view.kernel(node)
        if kernel is None:
            raise LeftAlone("the weights are not constant")
        return kernel

    def map_size(self, tensor: str, kernel: np.ndarray) -> tuple[int, int]:
        """The height and width of a map, all of whose channels the kernel reads at once."""
        _, height, width, depth = self.view.shapes.get(tensor) or (None,) * 4
        if not height or not width:
            raise LeftAlone("the size of its map is not known")
        if depth != kernel.shape[2]:
            raise LeftAlone("it is a grouped convolution, or its depth is not known")
        return height, width
