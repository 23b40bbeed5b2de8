"""Where a model is, and which files make it up."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.sources.weights.checkpoints import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Location:
    path: Path  # the file, folder or prefix that was settled on
    name: str  # of the export, unless the recipe gives one
    files: Sequence[Path]  # all that are read; none for a model in memory
    graph_file: Path | None = None
    checkpoint: Checkpoint | None = None
    architecture: Path | None = None  # the JSON file that goes with a file of weights
    step: int | None = None  # of training, where it is known without reading the weights
    steps: tuple[int, ...] = ()  # all that the folder has
    has_loose_assets: bool = True  # whether the files that the graph reads may lie beside it, outside assets/
    notes: Sequence[str] = ()

    @classmethod
    def in_memory(cls, name: str, step: int | None = None) -> "Location":
        safe_name = re.sub(r"[^\w-]+", "_", name) or "model"
        return cls(path=Path(safe_name), name=safe_name, files=(), step=step)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def asset_folders(self) -> list[Path]:
        assets = self.folder / layout.ASSETS
        return [assets, self.folder] if self.has_loose_assets else [assets]

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each file."""
        hashes = {}
        for file in self.files:
            name = file.relative_to(self.folder).as_posix() if file.is_relative_to(self.folder) else file.name
            with file.open("rb") as stream:
                hashes[name] = hashlib.file_digest(stream, "sha256").hexdigest()
        return hashes
