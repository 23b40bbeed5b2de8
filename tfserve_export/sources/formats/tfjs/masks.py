"""Take a model with masks only where TensorFlow.js and Keras hand them on alike.

TensorFlow.js gives the latest mask to every layer that runs after it, whatever lies between. Only its recurrent layers
and Softmax use one, so its GlobalAveragePooling1D counts the padding too.
"""

from itertools import pairwise

from tfserve_export.sources.formats.keras.old.configs import MODELS, Entry, entries, inner_entries, layer_entries
from tfserve_export.sources.formats.tfjs.layers import cannot_follow

_RECURRENT = ("SimpleRNN", "LSTM", "GRU", "HoldingBidirectional")
_USE_A_MASK = (*_RECURRENT, "ConvLSTM2D", "Softmax")
_HAND_IT_ON = (
    *("Activation", "AlphaDropout", "BatchNormalization", "Dense", "Dropout", "ELU", "GaussianDropout"),
    *("GaussianNoise", "LayerNormalization", "LeakyReLU", "PReLU", "ReLU", "SpatialDropout1D", "TimeDistributed"),
)


def settle_masks(model: Entry) -> None:
    """Edit a config that `as_keras_config` gave, or refuse it."""
    layers = layer_entries(model)
    if not any(each["class_name"] in _USE_A_MASK for each in layers):
        for each in layers:
            each["config"].pop("mask_zero", None)
    makers = list(filter(_makes_a_mask, layers))
    if not makers or not any(map(_heeds_a_mask, layers)):
        return
    chain = inner_entries(model)
    if len(makers) > 1 or not _is_a_chain(model):
        raise cannot_follow(makers[0], "that hands its mask to other layers than Keras does, except in a plain chain")
    has_mask = True
    for layer in chain[chain.index(makers[0]) + 1 :]:
        if has_mask and layer["class_name"] in _RECURRENT:
            has_mask = layer["config"].get("layer", layer)["config"].get("return_sequences", False)
        elif any(each["class_name"] in _USE_A_MASK for each in entries(layer)) or (has_mask and _heeds_a_mask(layer)):
            raise cannot_follow(layer, f"that and Keras differ in what it does with the mask of {_name(makers[0])}")
        elif layer["class_name"] not in _HAND_IT_ON:
            has_mask = False


def _name(layer: Entry) -> str:
    return str(layer["config"].get("name"))


def _makes_a_mask(layer: Entry) -> bool:
    return layer["class_name"] == "Masking" or bool(layer["config"].get("mask_zero"))


def _heeds_a_mask(layer: Entry) -> bool:
    """In either library."""
    return layer["class_name"] in (*_USE_A_MASK, "GlobalAveragePooling1D")


def _is_a_chain(model: Entry) -> bool:
    """Whether each layer takes only what the one before it gives, and none hides a model or the making of a mask."""
    layers = inner_entries(model)
    within = [each for layer in layers for each in entries(layer)]
    if any(each["class_name"] in MODELS or (_makes_a_mask(each) and each not in layers) for each in within):
        return False
    if model["class_name"] == "Sequential":
        return True
    links = pairwise(layers)
    return all(layer["inbound_nodes"] == [[[before["name"], 0, 0, {}]]] for before, layer in links)
