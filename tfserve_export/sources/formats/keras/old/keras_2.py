"""Keep the meaning that a layer had in the Keras 2 that saved it."""

from tfserve_export.sources.formats.keras.old.configs import Entry
from tfserve_export.sources.formats.keras.old.release import KerasRelease
from tfserve_export.sources.formats.keras.old.tf_keras_2_2 import VERSION

# cuDNN has these built in, so the config does not give them.
_CUDNN = {"activation": "tanh", "recurrent_activation": "sigmoid"}
_PLAIN_RNNS = {"CuDNNLSTM": ("LSTM", _CUDNN), "CuDNNGRU": ("GRU", _CUDNN | {"reset_after": True})}
_ACTIVATIONS = {
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
    "hard_sigmoid": "keras_2_hard_sigmoid",  # Keras 3 has another slope under the old name, and must never use it here
}


def upgrade_keras_2(entry: Entry, release: KerasRelease) -> None:
    kind, settings = entry["class_name"], entry["config"]
    if kind in _PLAIN_RNNS:
        entry["class_name"], built_in = _PLAIN_RNNS[kind]
        settings.update(built_in)
    elif kind in ("GRU", "GRUCell"):
        settings.setdefault("reset_after", False)  # the only way there was, before the key
    elif kind == "Embedding" and "int" in str(settings.get("dtype")) and release.is_standalone:
        del settings["dtype"]  # it was the type of the input, and now is that of the weights
    elif kind == "Bidirectional" and release.is_standalone:
        entry["class_name"] = "HoldingBidirectional"
    elif kind == "UpSampling2D" and settings.get("interpolation") == "bilinear" and release.is_standalone:
        entry["class_name"] = "CornerUpSampling2D"
    elif (
        kind == "Dot" and release.number < (2, 2, 5) and release.backend == "tensorflow" and release.version != VERSION
    ):
        entry["class_name"] = "MatrixDot"
    elif kind == "Softmax" and release.number < (2, 4):
        entry["class_name"] = "UnmaskedSoftmax"
    elif kind == "Softmax" and release.number < (2, 5) and not _is_given_a_mask(entry):
        entry["class_name"] = "UndatedSoftmax"
    elif kind == "MultiHeadAttention" and release.number < (2, 10) and "key_dim" in settings:
        entry["class_name"] = "UnmaskedAttention"
        for key in ("query_shape", "key_shape", "value_shape"):  # which 2.4 did not save
            settings.setdefault(key, None)
    for key in ("activation", "recurrent_activation"):
        if isinstance(settings.get(key), str):
            settings[key] = _ACTIVATIONS.get(settings[key], settings[key])


def _is_given_a_mask(entry: Entry) -> bool:
    tensors = [tensor for call in entry.get("inbound_nodes", []) for tensor in call]
    return any(isinstance(tensor, list) and isinstance(tensor[-1], dict) and "mask" in tensor[-1] for tensor in tensors)
