"""Which Keras the user's code means by `tf.keras` and `keras`: the one that wrote the weights, if it runs there."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfserve_export.config.model import ModelSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.questions import OpenQuestions
from tfserve_export.sources.formats.recipe.user_code import UserCode
from tfserve_export.sources.weights.store import Store

T = TypeVar("T")
KERAS_2_UNLESS_PORTED = ("keras2", "keras3")
# What only Keras 3 keeps in a checkpoint's object graph, or in that of a SavedModel that it exports.
_OF_KERAS_3 = {"_inbound_nodes", "_operations", "_trainable_variables", "_all_variables"}
_OF_KERAS_2 = {"layer_with_weights-0", "keras_api"}


def readings_of_checkpoint(store: Store) -> Sequence[str]:
    children = {child.local_name for node in store.objects or () for child in node.children}
    return ["keras3"] if children & _OF_KERAS_3 and not children & _OF_KERAS_2 else KERAS_2_UNLESS_PORTED


def code_for(reading: str, section: ModelSection) -> UserCode:
    return UserCode.imported(section.code, on_keras_2=reading == "keras2")


def first_that_runs(readings: Sequence[str], section: ModelSection, build: Callable[[UserCode], T]) -> T:
    """What `build` makes of the user's code, under the first reading of it that works."""
    failures: list[InputError] = []
    for reading in readings:
        try:
            return build(code_for(reading, section))
        except OpenQuestions:
            raise
        except InputError as failure:
            failures.append(failure)
    first, last = failures[0], failures[-1]
    if str(first) == str(last):
        raise first
    raise InputError(f"{first}\nThat was on Keras 2. On Keras 3: {last}") from first
