"""The files that training left beside a model, and the keys of a recipe that they call for."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tfserve_export.config.heads import LabelsSection
from tfserve_export.core.archives import is_litter
from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import Port
from tfserve_export.data import pickles
from tfserve_export.data.labels import read_labels
from tfserve_export.signature.transformers.composite import TRANSFORMERS
from tfserve_export.signature.transformers.saved import SavedTransformer
from tfserve_export.signature.transformers.target import TargetScaler
from tfserve_export.sources.inspect.advice import Noticed, takes_images
from tfserve_export.sources.inspect.inspection import Inspection

_MOST_BYTES = 50_000_000  # a larger file is taken for data or weights, and is not opened
_LABEL_NAME = re.compile(r"(?i)(?!.*(train|test|val))(.*(label|class|categor).*|(config|metadata)\.json)")
_LABEL_SUFFIXES = ".txt", ".json", ".csv", ".tsv", ".npy", *pickles.SUFFIXES
_TRANSFORM, _TARGET = "input: {kind: dense, transform: FILE}", "output: {kind: regression, transform: FILE}"
_TOKENISER, _LABELS = "input: {kind: text, tokenizer: FILE}", "labels: {file: FILE}"


def noticed_beside(path: Path, found: Inspection) -> list[Noticed]:
    """A file is chosen only if it fits the model in one role, and no other file fits the same section."""
    folders = [path] if path.is_dir() else []
    if not folders or (path / "saved_model.pb").is_file():
        folders.append(path.parent)
    folders += [each for each in reversed([found.path, *found.path.parents]) if path in each.parents]  # on the way in
    files = [file for folder in folders if folder.is_dir() for file in sorted(folder.iterdir())]
    files = [file for file in files if not is_litter(file.name)]
    small = [file for file in files if file.is_file() and file != path and file.stat().st_size <= _MOST_BYTES]
    roles = [each for file in small for each in _roles(file, found.inputs, found.outputs)]
    return [each.chosen() if not each.problem and _stands_alone(each, roles) else each for each in roles]


def _stands_alone(one: Noticed, roles: Sequence[Noticed]) -> bool:
    rivals = (each for each in roles if each is not one)
    return not any(each.file == one.file or each.section == one.section for each in rivals)


def _roles(file: Path, inputs: Sequence[Port], outputs: Sequence[Port]) -> Iterator[Noticed]:
    held = _first_class(file) if file.suffix.lower() in pickles.SUFFIXES else ""
    numbers = [port for port in inputs if port.dtype != "string"]
    if held in TRANSFORMERS and len(numbers) == 1 and not takes_images(inputs):
        yield from _transformer_roles(file, numbers[0], outputs)
    if _is_tokeniser(file, held) and any(len(port.shape or ()) == 2 for port in numbers):
        yield Noticed(file, _TOKENISER, "the model was trained on this tokeniser's ids")
    may_hold_labels = held.startswith("sklearn.preprocessing.") or _LABEL_NAME.fullmatch(file.name)
    if may_hold_labels and file.suffix.lower() in _LABEL_SUFFIXES and len(outputs) == 1:
        with suppress(InputError):
            count = len(read_labels(LabelsSection(file=file)))
            if count == max(_row_size(outputs[0]) or 0, 2) and len(outputs[0].shape or ()) == 2:
                yield Noticed(file, _LABELS, "these are the names of the model's classes")


def _is_tokeniser(file: Path, held: str) -> bool:
    if file.name == "vocab.txt":  # older folders of `save_pretrained` have no tokenizer.json
        return file.with_name("tokenizer_config.json").is_file() and not file.with_name("tokenizer.json").is_file()
    return held.endswith(".text.Tokenizer") or bool(re.fullmatch(r"(?i).*tokeni[sz]er\.json", file.name))


def _transformer_roles(file: Path, into: Port, outputs: Sequence[Port]) -> Iterator[Noticed]:
    columns = into.shape[-1] if into.shape else None
    try:
        width = SavedTransformer("input.transform", file, width_if_unstated=columns).transformer.width
    except InputError as cause:
        yield Noticed(file, _TRANSFORM, "the model's features went through it", problem=str(cause))
        return
    if width in (columns, _row_size(into)):
        yield Noticed(file, _TRANSFORM, "the model's features went through it")
    values = _row_size(outputs[0]) if len(outputs) == 1 else None
    if values and width in (1, values):
        with suppress(InputError):  # it cannot be undone
            TargetScaler(file, None, values, "output")
            yield Noticed(file, _TARGET, "the model's target went through it")


def _first_class(file: Path) -> str:
    """The name of the outermost object in a pickle, which comes first. Empty for plain data, or a damaged file."""
    try:
        pickles.read_pickle(file, {})
    except pickles.UnlistedName as unlisted:
        return unlisted.name
    except InputError:
        return ""
    return ""


def _row_size(port: Port) -> int | None:
    sizes = port.shape[1:] if port.shape else (None,)
    return None if None in sizes else math.prod(size or 1 for size in sizes)
