"""A version as its clients see it: its signatures, and its manifest where it has one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.core import layout
from tfserve_export.core.description import Description
from tfserve_export.core.errors import InputError
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import Port, Signature


@dataclass(frozen=True)
class Contract:
    signatures: dict[str, Signature]
    manifest: Export | None = None  # None for a SavedModel that another tool wrote
    faults: list[str] = field(default_factory=list)  # why a manifest that is there cannot be used

    @property
    def description(self) -> Description:
        return self.manifest.description if self.manifest else Description()

    @classmethod
    def of(cls, export: Export) -> "Contract":
        signatures = {
            key: Signature(each["method"], _ports(each["inputs"]), _ports(each["outputs"]))
            for key, each in export.signatures.items()
        }
        return cls(signatures, export)

    @classmethod
    def stored_in(cls, folder: Path, *, trust_manifest: bool) -> "Contract":
        """Read a version's contract. With `trust_manifest`, TensorFlow reads the graph only if no manifest will do."""
        stated, faults = cls({}), []
        try:
            if manifest := read_manifest(folder):
                stated = cls.of(manifest)
        except (InputError, OSError) as cause:
            faults = [str(cause)]
        except (KeyError, TypeError, AttributeError, ValueError) as cause:
            faults = [f"{folder / layout.MANIFEST} is not a whole manifest ({cause!r})."]
        if stated.manifest and trust_manifest:
            return stated
        return cls(_graph_signatures(folder), stated.manifest, faults)


def _graph_signatures(folder: Path) -> dict[str, Signature]:
    from tfserve_export.artefacts.savedmodel.read import read_signatures
    from tfserve_export.graph.files import read_meta_graphs

    file = layout.graph_file(folder)
    assert file
    served = [meta for meta in read_meta_graphs(file) if list(meta.meta_info_def.tags) == ["serve"]]
    if not served:
        raise InputError(f"{file} has no MetaGraph that is tagged serve alone, so no server loads it.")
    try:
        return read_signatures(served[0].signature_def)
    except (TypeError, ValueError) as cause:
        raise InputError(f"{file} has a damaged signature: {cause}") from cause


def _ports(stored: Mapping[str, Any]) -> dict[str, Port]:
    return {
        alias: Port(each["dtype"], None if each["shape"] is None else tuple(each["shape"]), each["tensor"])
        for alias, each in stored.items()
    }
