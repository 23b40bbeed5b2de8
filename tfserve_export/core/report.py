"""What an export did: returned to the caller, and stored with the version as its manifest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfserve_export.core.description import Description
from tfserve_export.core.findings import Finding


@dataclass(frozen=True)
class Export:
    """A published version. docs/reference/exports.md describes each field."""

    path: Path | str  # a string for a URL
    name: str
    version: int
    created: str
    tools: dict[str, str]
    config: dict[str, Any]
    source: dict[str, Any]
    weights: dict[str, dict[str, Any]]
    signatures: dict[str, dict[str, Any]]
    answer: dict[str, Any] | None
    description: Description
    repairs: list[str]
    optimizations: list[str]
    checks: list[Finding]
    metrics: dict[str, float]

    def feature_names(self, key: str) -> dict[str, list[str]]:
        """The names of the columns of each matrix input of a signature, where the samples gave them."""
        inputs = self.signatures[key]["inputs"] if key in self.signatures else {}
        return {alias: entry["columns"] for alias, entry in inputs.items() if "columns" in entry}
