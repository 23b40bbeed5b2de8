"""The one way to ask anything for answers: a reference, a network, a loaded artefact or a server."""

from typing import Protocol

from tfserve_export.core.tensors import Batch, Signature


class Runner(Protocol):
    def __call__(self, batch: Batch, /) -> Batch:
        """The outputs for a batch of inputs, both by alias."""


class SignatureRunner(Runner, Protocol):
    """A runner of one served signature. It raises RequestError where the rows are at fault."""

    @property
    def signature(self) -> Signature: ...
