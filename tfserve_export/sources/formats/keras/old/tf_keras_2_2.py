"""TensorFlow 1.13 to 2.1 all saved their Keras as 2.2.4-tf, and differ. Details of the config tell them apart."""

from collections.abc import Mapping
from itertools import dropwhile

from tfserve_export.core.questions import Question
from tfserve_export.sources.formats.keras.old.configs import Entry, inner_entries, layer_entries

VERSION = "2.2.4-tf"
# TensorFlow 2.0 ran an LSTM or a GRU with these settings through code of its own.
_FUSED = {"activation": "tanh", "recurrent_activation": "sigmoid", "recurrent_dropout": 0, "unroll": False}
_SKIP_MASKED_STEPS = ("LSTM", "GRU", "SimpleRNN", "Bidirectional", "GlobalAveragePooling1D")
_INTERPOLATIONS = {"nearest": "the layer was made with the default", "bilinear": "it had interpolation='bilinear'"}
_MASKED_STEPS = {"zeros": "TensorFlow 2.1 wrote the file", "repeat": "TensorFlow 2.0 wrote it"}


def upgrade_tf_keras_2_2(model: Entry, answers: Mapping[str, str]) -> list[Question]:
    """Edit the config in place, and ask what it leaves open. `answers` are the recipe's, by layer."""
    layers = layer_entries(model)
    is_tensorflow_1 = any(_has_typed_initializer(each) for each in layers)
    inputs = [each["config"] for each in layers if each["class_name"] == "InputLayer"]
    is_masked = any(each["class_name"] == "Masking" or each["config"].get("mask_zero") for each in layers)
    questions = []

    def answer(name: str, seen: str, readings: dict[str, str]) -> str | None:
        if answers.get(name) not in readings:
            questions.append(Question(f"model.unsaved.{name}", seen, readings))
        return answers.get(name)

    for entry in layers:
        kind, settings = entry["class_name"], entry["config"]
        if kind == "UpSampling2D" and "interpolation" not in settings:
            seen = f"TensorFlow 1.13 and 1.14 did not save how the layer {settings['name']} interpolates."
            if answer(settings["name"], seen, _INTERPOLATIONS) == "bilinear":
                entry["class_name"], settings["interpolation"] = "CornerUpSampling2D", "bilinear"
        elif kind == "Dot" and is_tensorflow_1:
            entry["class_name"] = "MatrixDot"
        elif kind == "Bidirectional" and is_tensorflow_1 and settings["layer"]["config"].get("zero_output_for_mask"):
            entry["class_name"] = "ZeroingBidirectional"  # of 1.13, which alone saved that key
        elif kind == "Bidirectional" and not is_tensorflow_1 and _gives_fused_steps(settings["layer"]):
            if inputs and "ragged" not in inputs[0]:  # a key that 2.1 saved
                entry["class_name"] = "HoldingBidirectional"
            elif not inputs and is_masked and _shows_masked_steps(model, entry):
                seen = (
                    f"The masked steps of {settings['name']} differ in TensorFlow 2.0 and 2.1, and the file fits both."
                )
                if answer(settings["name"], seen, _MASKED_STEPS) == "repeat":
                    entry["class_name"] = "HoldingBidirectional"
    return questions


def _shows_masked_steps(model: Entry, rnn: Entry) -> bool:
    """Whether anything reads what a layer of a Sequential model gives at a masked step."""
    layers = inner_entries(model)
    later = [each["class_name"] for each in dropwhile(lambda each: each is not rnn, layers)][1:]
    return next((kind for kind in later if "Dropout" not in kind), None) not in _SKIP_MASKED_STEPS


def _has_typed_initializer(entry: Entry) -> bool:
    initializers = [value for key, value in entry["config"].items() if key.endswith("_initializer")]
    return any(isinstance(each, dict) and "dtype" in each.get("config", {}) for each in initializers)


def _gives_fused_steps(rnn: Entry) -> bool:
    settings = rnn["config"]
    is_fused = all(settings.get(key) == value for key, value in _FUSED.items()) and settings.get("reset_after", True)
    return bool(is_fused and settings.get("use_bias") and settings.get("return_sequences"))
