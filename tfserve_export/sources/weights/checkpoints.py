"""Find the checkpoints in a folder from their files, since the `checkpoint` state file is so often wrong."""

import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from tfserve_export.core.archives import is_litter
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import read_text
from tfserve_export.core.phrases import listing
from tfserve_export.core.questions import OpenQuestions, Question
from tfserve_export.sources.foreign import foreign_format

_PART = re.compile(r"(?P<prefix>.+?)(\.index|\.meta|(\.data)?-\d{5}-of-(?P<shards>\d{5}))")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends a V1 checkpoint


@dataclass(frozen=True)
class Checkpoint:
    prefix: Path
    files: tuple[Path, ...]  # without the .meta

    @property
    def step(self) -> int | None:
        match = re.search(r"-(\d+)(\.ckpt)?$", self.prefix.name)
        return int(match[1]) if match else None

    @property
    def is_v2(self) -> bool:
        return any(re.search(r"\.(index|data-\d{5}-of-\d{5})$", file.name) for file in self.files)

    @property
    def pattern(self) -> str:
        """What follows the prefix in the name that TensorFlow opens."""
        return "" if self.is_v2 or self.prefix in self.files else "-?????-of-?????"

    def missing_files(self) -> list[str]:
        matches = filter(None, (_PART.fullmatch(file.name) for file in self.files))
        fewest = 1 if self.is_v2 else 0  # a V1 checkpoint may be one file without a shard number
        shards = max((int(match["shards"]) for match in matches if match["shards"]), default=fewest)
        endings = [f"-{shard:05}-of-{shards:05}" for shard in range(shards)]
        if self.is_v2:
            endings = [*(f".data{ending}" for ending in endings), ".index"]
        names = (self.prefix.name + ending for ending in endings)
        return [name for name in names if not self.prefix.with_name(name).exists()]


def prefix_of(file: Path) -> Path:
    match = _PART.fullmatch(file.name)
    return file.with_name(match["prefix"]) if match else file


def find_checkpoints(folder: Path) -> list[Checkpoint]:
    """The checkpoints in a folder, the oldest first."""
    if not folder.is_dir():
        return []
    groups: dict[Path, list[Path]] = {}
    for file in sorted(folder.iterdir()):
        is_part = prefix_of(file) != file and file.suffix != ".meta"
        if file.is_file() and not is_litter(file.name) and (is_part or is_v1_file(file)):
            groups.setdefault(prefix_of(file), []).append(file)
    found = [Checkpoint(prefix, tuple(files)) for prefix, files in groups.items()]
    return sorted(found, key=lambda each: (each.step or 0, each.files[0].stat().st_mtime))


def choose(found: list[Checkpoint], step: str | int, notes: list[str]) -> Checkpoint:
    folder = found[0].prefix.parent
    if isinstance(step, int):
        matching = [each for each in found if each.step == step]
        if matching:
            return matching[-1]
        steps = listing((each.step for each in found if each.step is not None), 20)
        raise InputError(f"restore.step: {folder} has no checkpoint of step {step}. Its steps: {steps}.")
    stated = _stated_latest(folder)
    named = [each for each in found if each.prefix.name == stated]
    if named:
        return named[0]
    level = [each for each in found if each.step == found[-1].step]
    if len(level) > 1:
        seen = f"{folder} holds several checkpoints, and neither their steps nor a state file says which is the latest."
        readings = {str(each.prefix): f"to serve {each.prefix.name}" for each in level}
        raise OpenQuestions([Question("source", seen, readings)])
    if stated:
        notes.append(f"The checkpoint state file names {stated}, which is not there; took {found[-1].prefix.name}.")
    return found[-1]


def graph_beside(checkpoint: Checkpoint) -> Path | None:
    """Find a checkpoint's graph: its own .meta, else another step's, else the graph.pbtxt of an Estimator."""
    folder, name = checkpoint.prefix.parent, checkpoint.prefix.name
    family = re.compile(re.escape(re.sub(r"-\d+$", "", name)) + r"(-\d+)?\.meta")
    others = sorted((file for file in folder.iterdir() if family.fullmatch(file.name)), reverse=True)
    candidates = [folder / f"{name}.meta", *others, folder / "graph.pbtxt"]
    return next((file for file in candidates if file.is_file()), None)


def is_v1_file(file: Path) -> bool:
    """Whether it is a checkpoint in one file. Its name counts too, so that a damaged one is reported as damaged."""
    if re.search(r"\.ckpt(-\d+)?$", file.name) or file.with_name(f"{file.name}.meta").exists():
        return foreign_format(file) is None  # PyTorch Lightning writes .ckpt too
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - len(_TABLE_MAGIC), 0))
        return stream.read() == _TABLE_MAGIC


def _stated_latest(folder: Path) -> str | None:
    state = folder / "checkpoint"
    if not state.is_file():
        return None
    try:
        text = read_text(state)
    except InputError as cause:
        raise InputError(f"{cause} Or name one checkpoint by its prefix, or with restore.step.") from cause
    match = re.search(r'^model_checkpoint_path:\s*"(.+)"', text, re.MULTILINE)
    # Only the last part is used, as the folders are those of the machine that trained it.
    return PureWindowsPath(match[1]).name.partition("-?????")[0] if match else None
