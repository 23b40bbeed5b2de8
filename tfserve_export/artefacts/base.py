"""What a format must be able to do for a model to be written in it, proved and served."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tfserve_export.config.schema import OptimizeSection
from tfserve_export.core.findings import Finding
from tfserve_export.core.runner import SignatureRunner
from tfserve_export.core.tensors import DEFAULT_SIGNATURE, Batch, Signature
from tfserve_export.data.codec import RequestError
from tfserve_export.graph.examples import ROWS, Trial, find_examples
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import Network
from tfserve_export.passes.manager import Pass


@dataclass(frozen=True)
class Servable:
    """A network with its input and head in place, which is what an artefact writes."""

    network: Network
    signatures: dict[str, Signature]


class LoadedArtefact(ABC):
    """A written model in memory, which answers as it would on a server. Leaving a `with` block frees it."""

    folder: Path
    signatures: dict[str, Signature]
    signature_defs: dict[str, SignatureDef]  # as the server reports them

    @abstractmethod
    def run(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE, only: Sequence[str] = ()) -> Batch:
        """The outputs of a signature, or `only` some of them. Raises RequestError where the model refuses."""

    @abstractmethod
    def close(self) -> None: ...

    def runner(self, key: str = DEFAULT_SIGNATURE) -> SignatureRunner:
        return _OneSignature(self, key)

    def unranked(self, feeds: Mapping[str, np.ndarray], key: str = DEFAULT_SIGNATURE) -> Batch:
        """For each output that lists the best scores: all the scores. Empty where the format cannot reach them."""
        return {}

    def try_out(self, key: str, graph: Graph, given: Batch = {}, rows: int = ROWS) -> Trial:
        """Run a signature on `given` inputs, or on some that are made up to suit the graph. Raises NothingRuns."""

        def run(batch: Batch) -> Batch:
            try:
                return self.run(batch, key)
            except RequestError as refusal:
                raise refusal.__cause__ or ValueError(str(refusal)) from None

        return find_examples(graph, self.signatures[key].inputs, run, given, rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class _OneSignature:
    model: LoadedArtefact
    key: str

    @property
    def signature(self) -> Signature:
        return self.model.signatures[self.key]

    def __call__(self, batch: Batch) -> Batch:
        return self.model.run(batch, self.key)


@dataclass(frozen=True)
class Opened:
    """A version that has been held against its format's rules, and loaded if it can be."""

    findings: list[Finding]
    model: LoadedArtefact | None
    graph: Graph  # says how to make up a request. It may be empty, if every signature is given one.
    broken_signatures: frozenset[str] = frozenset()  # which `findings` reports, and which cannot be called


class Artefact(ABC):
    """One format of a version's files. Several can share a folder, and each is proved against the same source."""

    name: str  # completes "Writing the ..."
    suspects = "the input, the head or the writer"  # where the network is right, and the written model is not
    checked_values = "every stored weight"  # those that `wrongly_stored` reads
    rounding: str | None = None  # a type that the runtime rounds to in a way of its own, which no reference can follow

    def suitable_passes(self, passes: Sequence[Pass], optimize: OptimizeSection) -> list[Pass]:
        """The passes to run for this format, from those that the recipe asks for."""
        return list(passes)

    @abstractmethod
    def write(self, servable: Servable, folder: Path) -> None:
        """Raises CheckFailed where the format cannot hold the model."""

    @abstractmethod
    def erase(self, folder: Path) -> None:
        """Remove whatever `write` left, even halfway, so that it can be called again."""

    @abstractmethod
    def load(self, folder: Path) -> LoadedArtefact:
        """Load the files as a server does. Raises CheckFailed where a server would fail."""

    @abstractmethod
    def open(self, folder: Path) -> Opened:
        """Hold the files against the rules of the format and of the target, and load them if they can be."""

    @abstractmethod
    def wrongly_stored(self, servable: Servable, folder: Path) -> list[str]:
        """The names of the values that the files do not hold exactly. Examples cannot read every one of them."""

    def load_unrounded(self, folder: Path) -> LoadedArtefact:
        """The model that was just written, with float32 in place of its `rounding`, if it has any."""
        return self.load(folder)
