"""Where each part of a model is in a .keras or .weights.h5 file, which names it by the attribute that holds it.

Releases walk a model in different orders and number its layers differently, and each can read only its own way.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from tfserve_export.sources.keras_internals import (
    checkpoint_dependencies,
    is_saveable,
    saved_attributes,
    saved_class_name,
)

Places = dict[str, Any]  # the part of the model at each path


def possible_places(keras: Any, model: Any, paths: Collection[str], names: Mapping[str, str]) -> Iterator[Places]:
    """One for each way in which that Keras has laid a model out.

    `paths` are those where the file holds something, and `names` the layer's name at each, where the file has it.
    """
    if keras.__name__ == "keras":
        present = {str(each) for path in map(PurePosixPath, paths) for each in (path, *path.parents)}
        walks: list[_Walk] = [_Keras3Walk(keras, present, names)]
    else:
        walks = [
            _Keras2Walk(keras, is_backwards=True, counts_repeats=False),  # from 2.15
            _Keras2Walk(keras, is_backwards=False, counts_repeats=False),  # 2.14
            _Keras2Walk(keras, is_backwards=False, counts_repeats=True),  # 2.12 and 2.13
        ]
    for walk in walks:
        walk.visit(model, "")
        yield walk.places


def _joined(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _numbered(name: str, counts: Counter[str]) -> str:
    counts[name] += 1
    return name if counts[name] == 1 else f"{name}_{counts[name] - 1}"


@dataclass
class _Walk:
    keras: Any
    places: Places = field(default_factory=dict, init=False)
    seen: set[int] = field(default_factory=set, init=False)

    def visit(self, part: Any, path: str) -> None:
        raise NotImplementedError

    def is_layer(self, part: Any) -> bool:
        return isinstance(part, self.keras.layers.Layer) and not isinstance(part, self.keras.metrics.Metric)


@dataclass
class _Keras2Walk(_Walk):
    is_backwards: bool
    counts_repeats: bool

    def visit(self, part: Any, path: str) -> None:
        if id(part) in self.seen:
            return
        self.seen.add(id(part))
        self.places[path] = part
        children = saved_attributes(self.keras, part)
        if not self.is_backwards:
            children += checkpoint_dependencies(part)
            children.sort(key=lambda child: child[0])
        for name, child in children:
            if self.is_layer(child):
                self.visit(child, _joined(path, name))
            elif isinstance(child, list | dict | tuple | set):
                self._visit_all(child, _joined(path, name))

    def _visit_all(self, container: Any, path: str) -> None:
        counts: Counter[str] = Counter()
        for part in container.values() if isinstance(container, dict) else container:
            if self.is_layer(part) and (self.counts_repeats or id(part) not in self.seen):
                kind = saved_class_name(self.keras, part)
                self.visit(part, _joined(path, _numbered(kind, counts)))


@dataclass
class _Keras3Walk(_Walk):
    """A part that several attributes hold is at the first that the file has, since releases have renamed some."""

    present: Collection[str]
    names: Mapping[str, str]

    def visit(self, part: Any, path: str) -> None:
        if id(part) in self.seen or (path and path not in self.present):
            return
        self.seen.add(id(part))
        self.places[path] = part
        for name, child in saved_attributes(self.keras, part):
            if self._is_part(child):
                self.visit(child, _joined(path, name))
            elif isinstance(child, list | dict | tuple):
                self._visit_all(child, _joined(path, name))

    def _is_part(self, thing: Any) -> bool:
        is_for_training = isinstance(thing, self.keras.metrics.Metric | self.keras.optimizers.Optimizer)
        return is_saveable(self.keras, thing) and not is_for_training

    def _visit_all(self, container: Any, path: str) -> None:
        if path not in self.present:
            return
        counts: Counter[str] = Counter()
        by_name = {name: place for place, name in self.names.items() if place.rpartition("/")[0] == path}
        for part in container.values() if isinstance(container, dict) else container:
            if isinstance(part, list | dict | tuple):
                self._visit_all(part, _joined(path, _numbered("container", counts)))
            elif self._is_part(part):
                kind = saved_class_name(self.keras, part)
                place, name = _joined(path, _numbered(kind, counts)), getattr(part, "name", kind)
                # A builder may list its layers in another order. A name that somebody chose then tells which is which.
                is_chosen = not re.fullmatch(rf"{re.escape(kind)}(_\d+)?", name)
                self.visit(part, by_name.get(name, place) if is_chosen else place)
