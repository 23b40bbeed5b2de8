"""What an export is compared with: a model that answers without the help of what is being proved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tfserve_export.core.runner import Runner
from tfserve_export.core.tensors import Batch
from tfserve_export.graph.execute import NetworkRunner
from tfserve_export.graph.network import Network

Nudge = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Carried:
    """The ports of a model's state. A reference sets the model's own variables from them, and reads them back."""

    variables: dict[str, str]  # nodes, by alias
    started: str | None  # the alias of the port that is 0 where a series starts from the saved state

    def values_sent(self, inputs: Batch, saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The value that a request gives each variable."""
        values = {}
        for alias, variable in self.variables.items():
            sent = inputs[alias].astype(saved[variable].dtype)
            if self.started:
                is_new = inputs[self.started].reshape(-1) == 0
                sent[is_new] = saved[variable].reshape(sent.shape)[is_new]
            values[variable] = sent.reshape(saved[variable].shape)
        return values

    def reply(self, inputs: Batch, values: Mapping[str, np.ndarray]) -> Batch:
        reply = {alias: np.reshape(values[node], inputs[alias].shape) for alias, node in self.variables.items()}
        if self.started:
            reply[self.started] = np.ones_like(inputs[self.started])
        return reply


class Reference(ABC):
    description: str  # completes "The source answered as ..."
    edits: Sequence[str]  # what had to change for it to run

    @abstractmethod
    def running(self, nudge: Nudge | None = None) -> AbstractContextManager[Runner]:
        """A function from the model's inputs to its outputs. With `nudge`, each weight goes through that first.

        Where it cannot run, entering this or calling the function raises one of RUN_ERRORS.
        """


@dataclass
class NetworkReference(Reference):
    """One of our own networks. It proves only what was done after it."""

    network: Network
    description: str
    edits: Sequence[str] = ()
    prepare: Callable[[Batch], Batch] = dict  # what happens to the inputs first

    @contextmanager
    def running(self, nudge: Nudge | None = None) -> Iterator[Runner]:
        network = self.network
        if nudge:
            network = replace(network, weights={name: nudge(value) for name, value in network.weights.items()})
        with NetworkRunner(network) as run:
            yield lambda inputs: run(self.prepare(inputs))
