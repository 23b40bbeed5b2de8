"""Make what an earlier Keras saved mean the same to today's."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfserve_export.core.questions import Question
from tfserve_export.sources.formats.keras.old import tf_keras_2_2
from tfserve_export.sources.formats.keras.old.backends import keep_backend_meaning
from tfserve_export.sources.formats.keras.old.changes import Changes, ChangeWatch
from tfserve_export.sources.formats.keras.old.configs import layer_entries
from tfserve_export.sources.formats.keras.old.hdf5 import weights_release
from tfserve_export.sources.formats.keras.old.keras_1 import upgrade_keras_1
from tfserve_export.sources.formats.keras.old.keras_2 import upgrade_keras_2
from tfserve_export.sources.formats.keras.old.keras_3 import upgrade_keras_3
from tfserve_export.sources.formats.keras.old.release import KerasRelease
from tfserve_export.sources.formats.keras.old.removed import replace_removed
from tfserve_export.sources.formats.keras.old.sequential import upgrade_sequentials
from tfserve_export.sources.formats.keras.saved import SavedKeras


@dataclass(frozen=True)
class Upgraded:
    config: dict[str, Any]
    objects: dict[str, Any] = field(default_factory=dict)  # Keras's custom_objects
    notes: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)


def upgrade(saved: SavedKeras, answers: Mapping[str, str]) -> Upgraded:
    """A config that tf_keras builds, or for a file of Keras 3, that Keras 3 builds.

    `answers` say, by layer, what its release left out of the file.
    """
    assert saved.config
    config, release = copy.deepcopy(saved.config), _release(saved)
    watch = ChangeWatch(config, release)
    upgraded = _upgraded(config, saved, release, answers)
    return replace(upgraded, changes=watch.changes())


def _upgraded(config: dict[str, Any], saved: SavedKeras, release: KerasRelease, answers: Mapping[str, str]) -> Upgraded:
    if release.number >= (3,):
        return Upgraded(config, upgrade_keras_3(config, release))
    if saved.form == "archive":  # of tf.keras 2.12 or later, which tf_keras reads as it is
        return Upgraded(config)
    for entry in layer_entries(config):
        entry["saved_as"] = entry["class_name"]  # for messages
        if "input_dtype" in entry["config"] and "batch_input_shape" in entry["config"]:
            entry["config"]["dtype"] = entry["config"].pop("input_dtype")
    upgrade_sequentials(config)
    notes = upgrade_keras_1(config, release) if release.is_keras_1 else []
    questions = tf_keras_2_2.upgrade_tf_keras_2_2(config, answers) if release.version == tf_keras_2_2.VERSION else []
    for entry in layer_entries(config):
        replace_removed(entry)
        upgrade_keras_2(entry, release)
        if release.backend != "tensorflow":
            keep_backend_meaning(entry, release.backend)
    if release.backend == "theano":
        notes.append("Keras ran on Theano, so kernels are flipped and padded to answer as Theano did.")
    elif release.backend != "tensorflow":
        notes.append(f"Keras ran on {release.backend}, whose layers are taken to compute as those of TensorFlow do.")
    return Upgraded(config, _stand_ins(), notes, questions)


def _release(saved: SavedKeras) -> KerasRelease:
    release = KerasRelease(saved.version, saved.backend)
    if not release.is_keras_1:
        return release
    with saved.weights() as file:  # only its weights tell which backend Keras 1 ran on
        return KerasRelease(saved.version, weights_release(file).backend)


def _stand_ins() -> dict[str, Any]:
    from tfserve_export.sources.formats.keras.old.layers import STAND_INS  # they import tf_keras, which is slow
    from tfserve_export.sources.formats.keras.old.theano_layers import THEANO_STAND_INS

    return {kind.__name__: kind for kind in (*STAND_INS, *THEANO_STAND_INS)}
